"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from crossteach_trainers.detectors import DETECTORS
from crossteach_trainers.errors import UserError
from crossteach_trainers.methods import METHODS

Command = Callable[..., None]
_DATA = "a COCO file, a YOLO data.yaml, a dataset's folder, a folder of images, or prepared shards"
Data = Annotated[str, Argument(metavar="DATA", help=f"The dataset: {_DATA}.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A run's folder, a model file, or an MLflow URI (runs:/…).")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Concurrency = Annotated[int | None, Option(help="Runs at a time. Default: as many as fit.")]


def taking(*groups: Callable[..., dict[str, Any]]) -> Callable[[Command], Command]:
    """Give a command the parameters of these functions too. Its `**options` get what they return."""

    def decorate(command: Command) -> Command:
        added = {group: inspect.signature(group).parameters for group in groups}
        own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]

        @wraps(command)
        def joined(**given: Any) -> None:
            for group, names in added.items():
                given.update(group(**{name: given.pop(name) for name in names}))
            command(**given)

        shared = [each for parameters in added.values() for each in parameters.values()]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared)]
        joined.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        joined.__annotations__ = {each.name: each.annotation for each in parameters}
        return joined

    return decorate


def of_images(
    format: Annotated[str | None, Option(help="coco, yolo, voc, kitti, bdd100k, cityscapes or images.")] = None,
    split: Annotated[str | None, Option(help="A split's name, or several joined by +.")] = None,
    fog: Annotated[str | None, Option(help="Foggy Cityscapes: 0.005, 0.01, 0.02 or all.")] = None,
    time_of_day: Annotated[str | None, Option(help="BDD100K: keep only daytime, night or dawn/dusk.")] = None,
    fps: Annotated[float | None, Option(help="Frames to take from each second of video.")] = None,
    skip_broken: Annotated[bool, Option("--skip-broken", help="Leave out missing and broken images.")] = False,
) -> dict[str, Any]:
    return locals()


def of_labels(
    class_map: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Rename or merge a class; OLD=null drops it. Repeatable.")
    ] = None,
    box_frame: Annotated[
        str | None, Option(help="If an image's stated size is not its own, its boxes are in: stated or actual.")
    ] = None,
) -> dict[str, Any]:
    rules = [rule.partition("=") for rule in class_map or []]
    if unclear := [old for old, equals, _ in rules if not equals]:
        raise UserError(f"--class-map takes OLD=NEW or OLD=null, not {unclear[0]!r}.")
    return {"classes": {old: None if new == "null" else new for old, _, new in rules}, "box_frame": box_frame}


def of_a_run(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[EXPERIMENT.yaml] [KEY=VALUE]...", help="Settings, such as adapt.steps=2000 or data.size=320."
        ),
    ] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help="A paper's experiment: see `crossteach recipes`.")
    ] = None,
    source: Annotated[str | None, Option(metavar="DATA", help=f"Labelled images: {_DATA}.")] = None,
    target: Annotated[
        str | None, Option(metavar="DATA", help="Images or video of the new domain. No labels are needed.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A folder, or s3://BUCKET/FOLDER. The same command again resumes it.")
    ] = None,
    source_val: Annotated[
        str | None, Option(metavar="DATA", help="Default: the source's own, or a held-out tenth.")
    ] = None,
    target_val: Annotated[str | None, Option(metavar="DATA", help="Labelled target images, for scores only.")] = None,
    method: Annotated[str | None, Option(help=f"{', '.join(METHODS)}, or module:Class. Default: bridge.")] = None,
    detector: Annotated[
        str | None, Option(help=f"{', '.join(DETECTORS)}, or module:Class. Default: yolo, or fcos for ht.")
    ] = None,
    weights: Annotated[
        str | None, Option(help="Your .pt file, an earlier run, or an Ultralytics model's name or .yaml.")
    ] = None,
    workers: Annotated[int | None, Option(help="Data-parallel workers: one for each GPU. Default: 1.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
) -> dict[str, Any]:
    options = {name: value for name, value in locals().items() if name != "words"}
    from .settings import from_words

    words = list(words or [])
    is_file = bool(words) and ("=" not in words[0] or Path(words[0]).is_file())
    return {**options, "experiment": words[0] if is_file else None, "settings": from_words(words[is_file:])}

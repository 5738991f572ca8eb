"""The `crossteach` command: a thin layer over the package's functions. It imports little, so that help is quick."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import crossteach
from crossteach_trainers.detectors import DETECTORS
from crossteach_trainers.errors import TrainingError, UserError
from crossteach_trainers.methods import METHODS

from . import summaries
from .console import say, stdout

app = typer.Typer(
    help="Adapt an object detector to a new domain, from labelled source images and unlabelled target images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_DATA = "a COCO file, a YOLO data.yaml, a dataset's folder, a folder of images, or prepared shards"
Data = Annotated[Path, Argument(metavar="DATA", help=f"The dataset: {_DATA}.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A run's folder, a model file, or an MLflow URI (runs:/…).")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Format = Annotated[str | None, Option(help="coco, yolo, voc, kitti, bdd100k, cityscapes or images.")]
Split = Annotated[str | None, Option(help="A split's name, or several joined by +.")]
Classes = Annotated[
    list[str] | None,
    Option("--class-map", metavar="OLD=NEW", help="Rename or merge a class; OLD=null drops it. Repeatable."),
]
Fog = Annotated[str | None, Option(help="Foggy Cityscapes: 0.005, 0.01, 0.02 or all.")]
TimeOfDay = Annotated[str | None, Option(help="BDD100K: keep only daytime, night or dawn/dusk.")]
BoxFrame = Annotated[
    str | None, Option(help="If an image's stated size is not its own, its boxes are in: stated or actual.")
]
SkipBroken = Annotated[bool, Option("--skip-broken", help="Leave out missing and broken images.")]


def _dataset_options(context: typer.Context) -> dict[str, Any]:
    keys = ("format", "split", "fog", "time_of_day", "box_frame", "skip_broken")
    rules = [rule.partition("=") for rule in context.params.get("classes") or []]
    if unclear := [old for old, equals, _ in rules if not equals]:
        raise UserError(f"--class-map takes OLD=NEW or OLD=null, not {unclear[0]!r}.")
    classes = {old: None if new == "null" else new for old, _, new in rules}
    return {"classes": classes, **{key: context.params[key] for key in keys if key in context.params}}


@app.command()
def demo(out: Annotated[Path, Option(help="The run's folder.")] = Path("runs/demo")) -> None:
    """Adapt a small detector on generated scenes, in a few minutes and with no download."""
    result = crossteach.demo(out)
    summaries.show_run(result)
    say(f"Before and after: {result['picture']}", stdout)


@app.command()
def train(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[EXPERIMENT.yaml] [KEY=VALUE]...", help="Settings, such as adapt.steps=2000 or data.size=320."
        ),
    ] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help="A paper's experiment: see `crossteach recipes`.")
    ] = None,
    source: Annotated[Path | None, Option(metavar="DATA", help=f"Labelled images: {_DATA}.")] = None,
    target: Annotated[
        Path | None, Option(metavar="DATA", help="Images of the new domain. No labels are needed.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder. The same command again resumes it.")
    ] = None,
    source_val: Annotated[
        Path | None, Option(metavar="DATA", help="Default: the source's own, or a held-out tenth.")
    ] = None,
    target_val: Annotated[Path | None, Option(metavar="DATA", help="Labelled target images, for scores only.")] = None,
    method: Annotated[str | None, Option(help=f"{', '.join(METHODS)}, or module:Class. Default: ht.")] = None,
    detector: Annotated[
        str | None, Option(help=f"{', '.join(DETECTORS)}, or module:Class. Default: fcos, or yolo with --weights.")
    ] = None,
    weights: Annotated[str | None, Option(help="An Ultralytics model's name, its .yaml, or a .pt file.")] = None,
    workers: Annotated[int | None, Option(help="Data-parallel workers: one for each GPU. Default: 1.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
) -> None:
    """Train on the source, adapt to the target, and score the model before and after."""
    from .settings import from_words

    words = list(words or [])
    is_file = bool(words) and ("=" not in words[0] or Path(words[0]).is_file())
    result = crossteach.train(
        words[0] if is_file else None,
        recipe=recipe,
        source=source,
        target=target,
        out=out,
        source_val=source_val,
        target_val=target_val,
        method=method,
        detector=detector,
        weights=weights,
        workers=workers,
        seed=seed,
        settings=from_words(words[is_file:]),
    )
    summaries.show_run(result)


@app.command()
def prepare(
    context: typer.Context,
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="A folder for the shards.")],
    as_json: Json = False,
    max_size: Annotated[int | None, Option(help="Store larger images at this many pixels on the longer side.")] = None,
    format: Format = None,
    split: Split = None,
    classes: Classes = None,
    fog: Fog = None,
    time_of_day: TimeOfDay = None,
    box_frame: BoxFrame = None,
    skip_broken: SkipBroken = False,
) -> None:
    """Read a dataset into shards, and show what was understood. `train` does this by itself."""
    summary = crossteach.prepare(data, out, max_size, **_dataset_options(context))
    print(json.dumps(summary, indent=2)) if as_json else summaries.show_dataset(summary)


@app.command()
def evaluate(
    context: typer.Context,
    model: Model,
    data: Data,
    as_json: Json = False,
    rule: Annotated[str, Option(help="How AP is computed: coco, voc07, voc or yolov5.")] = "coco",
    format: Format = None,
    split: Split = None,
    classes: Classes = None,
    fog: Fog = None,
    time_of_day: TimeOfDay = None,
    box_frame: BoxFrame = None,
    skip_broken: SkipBroken = False,
) -> None:
    """Score a model on labelled images."""
    scores = crossteach.evaluate(model, data, rule, **_dataset_options(context))
    print(json.dumps(scores, indent=2)) if as_json else summaries.show_scores(scores)


@app.command()
def predict(
    context: typer.Context,
    model: Model,
    images: Annotated[Path, Argument(metavar="IMAGES", help="An image, a folder of them, or any dataset.")],
    out: Annotated[Path, Option(metavar="FILE.json", help="The COCO file to write.")],
    min_score: Annotated[float | None, Option(help="Default: the confidence with the best F1 on validation.")] = None,
    format: Format = None,
    split: Split = None,
    fog: Fog = None,
    time_of_day: TimeOfDay = None,
    skip_broken: SkipBroken = False,
) -> None:
    """Detect objects, and write them as a COCO file in the original images' pixels."""
    coco = crossteach.predict(model, images, out, min_score, **_dataset_options(context))
    counts = (
        f"{len(coco['annotations']):,} boxes above {coco['info']['min_score']:.2f} in {len(coco['images']):,} images"
    )
    say(f"Wrote {counts} to {out}", stdout)


@app.command()
def recipes(name: Annotated[str | None, Argument(metavar="[NAME[:VARIANT]]")] = None) -> None:
    """List the papers' experiments, or print one as YAML that `train` accepts."""
    found = crossteach.recipes(name)
    if name is None:
        summaries.show_recipes(found)
    for key, value in found.items() if name else ():
        text = f"[{', '.join(value)}]" if isinstance(value, list) else value
        print(f"{key}: {'null' if text is None else text}")


@app.command()
def ui(port: Annotated[int, Option(help="The port, on loopback.")] = 5000) -> None:
    """Open the tracked runs in MLflow's UI."""
    crossteach.ui(port)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, so that Ray and MLflow close
    try:
        app(prog_name="crossteach")
    except (UserError, TrainingError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(1 if isinstance(error, TrainingError) else 2)

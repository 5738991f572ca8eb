"""The `crossteach` command: a thin layer over the package's functions. It imports little, so that help is quick."""

import errno
import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import crossteach
from crossteach_trainers.errors import TrainingError, UserError

from . import signals, summaries
from .console import say, stdout
from .machine import collect_garbage_rarely
from .options import Concurrency, Data, Json, Model, of_a_run, of_images, of_labels, taking

app = typer.Typer(
    help="Adapt an object detector to a new domain, from labelled source images and unlabelled target images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(out: Annotated[Path, Option(help="The run's folder.")] = Path("runs/demo")) -> None:
    """Adapt a small detector on generated scenes, in a few minutes and with no download."""
    result = crossteach.demo(out)
    summaries.show_run(result)
    say(f"Before and after: {result['picture']}", stdout)


@app.command()
@taking(of_a_run)
def train(**options: Any) -> None:
    """Train on the source, adapt to the target, and score the model before and after."""
    summaries.show_run(crossteach.train(**options))


@app.command()
@taking(of_a_run)
def sweep(
    space: Annotated[str, Argument(metavar="SPACE", help="A YAML file, or a name from `crossteach spaces`.")],
    trials: Annotated[int | None, Option(help="How many, with the defaults. Default: a whole grid, or 16.")] = None,
    search: Annotated[str | None, Option(help="grid, random or optuna. Default: grid if all keys have lists.")] = None,
    objective: Annotated[str, Option(help="label-free, target-ap50, target-ap or source-ap50.")] = "label-free",
    asha: Annotated[bool | None, Option(help="Stop weak trials early. Default: yes, but not on a grid.")] = None,
    minutes: Annotated[float | None, Option(help="Stop after this long. The same command goes on.")] = None,
    concurrency: Concurrency = None,
    **options: Any,
) -> None:
    """Search over settings, and keep the best model."""
    limits: dict[str, Any] = {"trials": trials, "minutes": minutes, "concurrency": concurrency}
    summaries.show_sweep(crossteach.sweep(space, search=search, objective=objective, asha=asha, **limits, **options))


@app.command()
@taking(of_a_run)
def compare(
    methods: Annotated[str, Option(metavar="A,B,…", help="The baselines are always added.")],
    seeds: Annotated[int, Option(help="Runs of each method.")] = 3,
    include: Annotated[
        list[str] | None, Option(metavar="DIR", help="A finished run to add to the table. Repeatable.")
    ] = None,
    concurrency: Concurrency = None,
    **options: Any,
) -> None:
    """Compare methods over several seeds, on equal budgets."""
    summaries.show_comparison(
        crossteach.compare(methods, seeds=seeds, include=include or (), concurrency=concurrency, **options)
    )


@app.command()
@taking(of_labels, of_images)
def prepare(
    data: Data,
    out: Annotated[str, Option(metavar="DIR", help="A folder for the shards, or s3://BUCKET/FOLDER.")],
    as_json: Json = False,
    max_size: Annotated[int | None, Option(help="Store larger images at this many pixels on the longer side.")] = None,
    **options: Any,
) -> None:
    """Read a dataset into shards, and show what was understood. `train` does this by itself."""
    summary = crossteach.prepare(data, out, max_size, **options)
    print(json.dumps(summary, indent=2)) if as_json else summaries.show_dataset(summary)


@app.command()
@taking(of_labels, of_images)
def evaluate(
    model: Model,
    data: Data,
    as_json: Json = False,
    rule: Annotated[str, Option(help="How AP is computed: coco, voc07, voc or yolov5.")] = "coco",
    **options: Any,
) -> None:
    """Score a model on labelled images."""
    scores = crossteach.evaluate(model, data, rule, **options)
    print(json.dumps(scores, indent=2)) if as_json else summaries.show_scores(scores)


@app.command()
@taking(of_images)
def predict(
    model: Model,
    images: Annotated[str, Argument(metavar="IMAGES", help="An image, a video, a folder of them, or any dataset.")],
    out: Annotated[Path, Option(metavar="FILE.json", help="The COCO file to write, or a folder for --labels yolo.")],
    min_score: Annotated[float | None, Option(help="Default: the confidence with the best F1 on validation.")] = None,
    labels: Annotated[str, Option(help="coco or yolo.")] = "coco",
    draw: Annotated[Path | None, Option(metavar="DIR", help="A folder for copies with the boxes drawn.")] = None,
    **options: Any,
) -> None:
    """Detect objects, and write them as labels in the original images' pixels."""
    coco = crossteach.predict(model, images, out, min_score, labels=labels, draw=draw, **options)
    counts = (
        f"{len(coco['annotations']):,} boxes above {coco['info']['min_score']:.2f} in {len(coco['images']):,} images"
    )
    say(f"Wrote {counts} to {out}", stdout)


@app.command()
def export(
    model: Model,
    out: Annotated[Path, Option(metavar="FILE", help="A .onnx or a .pt file.")],
    format: Annotated[str | None, Option(help="onnx or ultralytics. Default: by the file's name.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write the model as ONNX, or as a file that Ultralytics loads."""
    about = crossteach.export(model, out, format, overwrite)
    checked = " It gives PyTorch's boxes on a wide, a tall and a square image." * (about["format"] == "onnx")
    say(
        f"Wrote {about['file']}.{checked} Use it at {about['size']} pixels, above a score of {about['min_score']:.2f}.",
        stdout,
    )


@app.command()
def report(folder: Annotated[str, Argument(metavar="DIR", help="A finished run, sweep or comparison.")]) -> None:
    """Write its report.html again."""
    say(crossteach.report(folder), stdout)


@app.command()
def check(
    out: Annotated[
        str | None, Option(metavar="DIR", help="Where runs will be written, to try it from each node.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Try every node of the cluster: versions, GPUs, an all-reduce, storage and tracking."""
    found = crossteach.check(out)
    print(json.dumps(found, indent=2)) if as_json else summaries.show_check(found)
    raise typer.Exit(1 if found["problems"] else 0)


@app.command()
def spaces() -> None:
    """List the search spaces that `sweep` knows by name."""
    for name, about in crossteach.spaces().items():
        say(f"{name}: {about}", stdout)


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
    collect_garbage_rarely()
    signal.signal(signal.SIGTERM, signals.leave)
    try:
        app(prog_name="crossteach")
    except (UserError, TrainingError, OSError) as error:
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        say(f"Error: {'A disk is full. Make room, and give the same command again. ' * full}{error}")
        sys.exit(1 if isinstance(error, TrainingError) or full else 2)

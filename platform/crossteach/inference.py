"""`evaluate` and `predict`: using a trained model."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from crossteach_trainers.config import Precision, Rule, RunConfig
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.data.shards import Row
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import write_json
from crossteach_trainers.remote import is_remote

from . import predictions
from .console import progress_bar, say
from .datasets import open_data
from .importers.classes import check_map
from .importers.coco import PREDICTIONS
from .importers.formats import read_listings
from .importers.rows import RowReader, is_video
from .importers.spec import DataSpec
from .importers.tree import Tree
from .importers.videos import frame_rate
from .importers.writer import holds_shards
from .machine import absolute
from .reading import MB, mentions
from .settings import data_spec
from .weights import model_file

if TYPE_CHECKING:
    from crossteach_trainers.evaluation.inference import Found

CHUNK_IMAGES, CHUNK_BYTES = 256, 256 * MB  # held in memory at a time
EVERY_FRAME = 1e6  # frames a second


class Predictor:
    """A model on the best device here. `model` is a run's folder, a model file or an MLflow URI."""

    def __init__(self, model: str | Path, precision: Precision = "auto") -> None:
        with model_file(model) as file:
            from crossteach_trainers.detectors.store import load_model
            from crossteach_trainers.engine.runtime import Runtime

            detector, self.min_score, *_ = load_model(file)
        self.runtime = Runtime.choose(RunConfig(precision=precision))
        self.detector, self.classes = self.runtime.place(detector.for_inference()), detector.spec.classes

    def detect(self, rows: Iterable[Row], **limits: Any) -> Iterator[tuple[Row, "Found"]]:
        from crossteach_trainers.evaluation.inference import Rows, detect_all

        remaining = iter(rows)
        for first in remaining:
            chunk, size = Rows([first]), len(first.image)
            while len(chunk) < CHUNK_IMAGES and size < CHUNK_BYTES and (row := next(remaining, None)):
                chunk.append(row)
                size += len(row.image)
            yield from zip(chunk, detect_all(self.detector, chunk, self.runtime, **limits), strict=True)


def _each(data: Dataset, title: str) -> Iterator[Row]:
    with progress_bar(title, len(data)) as advance:
        for index in range(len(data)):
            yield data[index]
            advance(1)


def evaluate(model: str | Path, data: str | Path, rule: str = "coco", **options: Any) -> dict[str, Any]:
    """AP50 and AP50:95, in percent. `options` are a dataset's keys, such as `split` and `classes`."""
    spec = data_spec(data, **options)
    if rule not in get_args(Rule):
        raise UserError(f"Unknown --rule {rule!r}. There are: {', '.join(get_args(Rule))}.")
    predictor, opened = Predictor(model), open_data(spec, "val")
    check_map(spec.classes, opened.manifest.classes, spec.path)
    dataset = Dataset(opened.labelled(predictor.classes, spec.classes, "the model"))
    from crossteach_trainers.evaluation.rules import average_precision

    found = [boxes for _, boxes in predictor.detect(_each(dataset, "Scoring"))]
    return {**average_precision(found, dataset, predictor.classes, cast(Rule, rule)), "images": len(dataset)}


def predict(
    model: str | Path,
    images: str | Path,
    out: str | Path | None = None,
    min_score: float | None = None,
    *,
    labels: str = "coco",
    draw: str | Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Detections as a whole COCO file, in the original images' pixels.

    `out` gets that file or, if `labels` is `yolo`, a dataset's folder. The folder `draw` gets drawn copies.
    `min_score` defaults to the confidence at which the model's F1 on source validation was best.
    """
    spec = data_spec(images, **{**options, "fps": options.get("fps") or EVERY_FRAME})
    file, drawn = (None if path is None else absolute(path) for path in (out, draw))
    if min_score is not None and not 0 <= min_score <= 1:
        raise UserError(f"--min-score is a confidence from 0 to 1, not {min_score}.")
    _check_outputs(file, labels, drawn)
    predictor, rates = Predictor(model), dict[str, Fraction]()
    min_score = predictor.min_score if min_score is None else min_score
    coco = predictions.Coco(predictor.classes, min_score)
    with ExitStack() as stack:
        writers: list[Any] = [coco]
        if file is not None and labels == "yolo":
            writers.append(stack.enter_context(closing(predictions.Yolo(file, predictor.classes))))
        if drawn is not None:
            writers.append(stack.enter_context(closing(predictions.Drawn(drawn, predictor.classes, rates.get))))
        for row, found in predictor.detect(_unlabelled_rows(spec, rates), min_score=min_score):
            for writer in writers:
                writer.add(row, found)
    if file is not None and labels == "coco":
        write_json(file, coco.content, indent=None)
    return coco.content


def _check_outputs(out: Path | None, labels: str, drawn: Path | None) -> None:
    if labels not in ("coco", "yolo"):
        raise UserError(f"Unknown --labels {labels!r}. There are: coco, yolo.")
    if drawn is not None:
        predictions.check_folder(drawn, "--draw")
    if out is not None and labels == "yolo":
        predictions.check_folder(out, "--out")
    elif out is not None and out.exists() and out.stat().st_size and not (out.is_file() and mentions(out, PREDICTIONS)):
        raise UserError(f"--out: {out} exists and is not an earlier prediction, so it is not overwritten.")


def _unlabelled_rows(spec: DataSpec, rates: dict[str, Fraction]) -> Iterator[Row]:
    """Straight from the user's files: one pass would not repay making shards. `rates` gets each video's frame rate."""
    if is_remote(spec.path) or holds_shards(Path(spec.path)):
        yield from _each(Dataset(open_data(spec, "everything").unlabelled()), "Predicting")
        return
    reader = RowReader(spec, Tree(), stored=False)
    _, listings = read_listings(spec, "everything", False, reader.tree)
    records = [record for listing in listings.values() for record in listing.records]
    for video in filter(is_video, records):
        with suppress(UserError):  # the reader reports it
            rates[video.name] = frame_rate(video.path, spec.fps)
    with progress_bar("Predicting", len(records)) as advance:
        yield from reader.rows(records, advance)
    reader.refuse_broken()
    for skipped in reader.broken:
        say(f"Skipped: {skipped}")

"""`evaluate` and `predict`: using a trained model."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from crossteach_trainers.config import Rule, RunConfig
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.data.shards import Row
from crossteach_trainers.engine.job import MODEL
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import write_json

from .console import progress_bar, say
from .datasets import open_data
from .importers.classes import check_map
from .importers.coco import PREDICTIONS
from .importers.formats import read_listings
from .importers.rows import RowReader
from .importers.spec import DataSpec
from .importers.tree import Tree
from .importers.writer import holds_shards
from .machine import absolute
from .reading import MB, mentions
from .settings import check_exists, data_spec
from .tracking import download_model

if TYPE_CHECKING:
    from crossteach_trainers.evaluation.inference import Found

CHUNK_IMAGES, CHUNK_BYTES = 256, 256 * MB  # held in memory at a time


class Predictor:
    """A model on the best device here. `model` is a run's folder, a model file or an MLflow URI."""

    def __init__(self, model: str | Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            file = _model_file(str(model), Path(scratch))
            from crossteach_trainers.detectors.store import load_model
            from crossteach_trainers.engine.runtime import Runtime

            detector, self.min_score, _ = load_model(file)
        self.runtime = Runtime.choose(RunConfig())
        self.detector, self.classes = self.runtime.place(detector), detector.spec.classes

    def detect(self, rows: Iterable[Row], **limits: Any) -> Iterator[tuple[Row, "Found"]]:
        from crossteach_trainers.evaluation.inference import Rows, detect_all

        remaining = iter(rows)
        for first in remaining:
            chunk, size = Rows([first]), len(first.image)
            while len(chunk) < CHUNK_IMAGES and size < CHUNK_BYTES and (row := next(remaining, None)):
                chunk.append(row)
                size += len(row.image)
            yield from zip(chunk, detect_all(self.detector, chunk, self.runtime, **limits), strict=True)


def _model_file(model: str, scratch: Path) -> Path:
    if model.startswith(("runs:/", "models:/")):
        return download_model(model, scratch)
    check_exists(path := absolute(model), "The model")
    if path.is_file():
        return path
    if found := [file for file in (path / MODEL, path / "artifacts" / MODEL) if file.is_file()]:
        return found[0]
    raise UserError(f"{path} has no {MODEL}. If its run has not finished, the same `train` command resumes it.")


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
    model: str | Path, images: str | Path, out: str | Path | None = None, min_score: float | None = None, **options: Any
) -> dict[str, Any]:
    """Detections as a whole COCO file, in the original images' pixels. It is also written to `out`, if given.

    `min_score` defaults to the confidence at which the model's F1 on source validation was best.
    """
    spec, file = data_spec(images, **options), absolute(out) if out is not None else None
    if min_score is not None and not 0 <= min_score <= 1:
        raise UserError(f"--min-score is a confidence from 0 to 1, not {min_score}.")
    if (
        file is not None
        and file.exists()
        and file.stat().st_size
        and not (file.is_file() and mentions(file, PREDICTIONS))
    ):
        raise UserError(f"--out: {file} exists and is not an earlier prediction, so it is not overwritten.")
    predictor = Predictor(model)
    min_score = predictor.min_score if min_score is None else min_score
    listed: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    for row, found in predictor.detect(_unlabelled_rows(spec), min_score=min_score):
        listed.append({"id": len(listed) + 1, "file_name": row.name, "width": row.width, "height": row.height})
        corners = found.xyxy.astype(float).round(2).clip(0, [row.width, row.height] * 2).tolist()
        for (x1, y1, x2, y2), label, score in zip(corners, found.labels.tolist(), found.scores.tolist(), strict=True):
            bbox = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            ids = {"id": len(boxes) + 1, "image_id": len(listed), "category_id": label + 1}
            boxes.append(
                {**ids, "bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "iscrowd": 0, "score": round(score, 5)}
            )
    coco = {
        "info": {"description": PREDICTIONS, "labels": "model-labelled", "min_score": min_score},
        "images": listed,
        "categories": [{"id": label, "name": name} for label, name in enumerate(predictor.classes, 1)],
        "annotations": boxes,
    }
    if file is not None:
        write_json(file, coco, indent=None)
    return coco


def _unlabelled_rows(spec: DataSpec) -> Iterator[Row]:
    """Straight from the user's files: one pass would not repay making shards."""
    if holds_shards(Path(spec.path)):
        yield from _each(Dataset(open_data(spec, "everything").unlabelled()), "Predicting")
        return
    reader = RowReader(spec, Tree())
    _, listings = read_listings(spec, "everything", False, reader.tree)
    records = [record for listing in listings.values() for record in listing.records]
    with progress_bar("Predicting", len(records)) as advance:
        yield from reader.rows(records, advance)
    reader.refuse_broken()
    for skipped in reader.broken:
        say(f"Skipped: {skipped}")

"""How good a detector is on the target, judged with no target label. docs/selection.md has the evidence."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageOps

from ..data.images import open_image, to_rgb
from ..data.shards import Row
from ..detectors.base import Detector
from ..engine.runtime import Runtime
from .calibration import score_scale
from .inference import Found, Rows, detect_all
from .rules import all_points, by_class

MIN_SCORE, MOST_BOXES = 0.02, 100
OTHER_ZOOM = 0.8


def _picture(row: Row, size: int) -> Image.Image:
    picture = to_rgb(open_image(row.image), size)
    picture.thumbnail((size, size))
    return picture


def _showing(row: Row, picture: Image.Image) -> Row:
    picture.save(encoded := io.BytesIO(), "PPM")
    return row._replace(image=encoded.getvalue())


def recolour(picture: Image.Image, like: Image.Image) -> Image.Image:
    """No more colourful than the other image, and with each channel's histogram matched to its."""

    def colourfulness(image: Image.Image) -> float:
        return float(np.diff(np.asarray(image, np.float32)[::4, ::4]).std((0, 1)).sum()) + 1e-6

    def shares(image: Image.Image) -> NDArray[np.float64]:
        return np.cumsum(np.reshape(image.histogram(), (3, 256)), 1, np.float64) / float(image.width * image.height)

    picture = ImageEnhance.Color(picture).enhance(min(1.0, colourfulness(like) / colourfulness(picture)))
    tables = [
        np.searchsorted(theirs, own).clip(max=255) for own, theirs in zip(shares(picture), shares(like), strict=True)
    ]
    return picture.point(np.concatenate(tables).tolist())


def agreement(first: Sequence[Found], second: Sequence[Found], least: float, classes: Sequence[int]) -> float:
    """The AP of `second`, at IoU 0.5 and 0.75, if the boxes of `first` from the score `least` were the truth.

    A class with no such box counts as 0, or a detector that finds nothing would agree with itself.
    """
    claimed = Rows()
    for boxes in first:
        sure = boxes.scores >= least
        claimed.append(Row("", b"", b"", 0, 0, boxes.xyxy[sure], boxes.labels[sure], np.zeros(sure.sum(), bool)))
    values = by_class(second, claimed, all_points, (0.5, 0.75))
    return float(np.mean([np.mean(values.get(label, 0.0)) for label in classes])) if classes else 0.0


class LabelFreeScore:
    def __init__(self, target: Sequence[Row], source_val: Sequence[Row], size: int) -> None:
        pictures = [_picture(row, size) for row in target]
        self.target = Rows(map(_showing, target, pictures))
        self.mirrored = Rows(map(_showing, target, map(ImageOps.mirror, pictures)))
        self.recoloured = Rows(
            _showing(row, recolour(_picture(row, size), pictures[i % len(pictures)]))
            for i, row in enumerate(source_val)
        )

    def __call__(self, detector: Detector, runtime: Runtime) -> float:
        """From 0 to 100: the geometric mean of two APs, each of which covers the other's blind spot."""
        plain, mirrored, recoloured = (
            detect_all(detector, self.target, runtime, MIN_SCORE, MOST_BOXES),
            detect_all(detector, self.mirrored, runtime, MIN_SCORE, MOST_BOXES, OTHER_ZOOM),
            detect_all(detector.zoomed(1), self.recoloured, runtime, MIN_SCORE, MOST_BOXES),
        )
        for row, boxes in zip(self.target, mirrored, strict=True):
            boxes.xyxy[:, [0, 2]] = row.width - boxes.xyxy[:, [2, 0]]
        correct = by_class(recoloured, self.recoloured, all_points, (0.5,))
        steady = agreement(plain, mirrored, score_scale(recoloured, self.recoloured).confident, list(correct))
        return round(100 * float(np.sqrt(steady * np.mean(list(correct.values()) or 0))), 3)

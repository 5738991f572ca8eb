"""How good a detector is on the target, judged with no target label. docs/selection.md has the evidence."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import cycle

import numpy as np
import torch
from PIL import Image, ImageOps

from ..data.pictures import picture_of, showing
from ..data.shards import Row
from ..data.turning import turned
from ..detectors.base import Detector
from ..engine.runtime import Runtime
from ..ops.style import restyle
from .calibration import score_scale
from .inference import Found, Rows, detect_all
from .rules import all_points, by_class

MIN_SCORE, MOST_BOXES = 0.02, 100
OTHER_ZOOM = 0.8
# A class's AP is mixed with a guess, which weighs as much as so many boxes and is this share of all classes' AP.
GUESS_BOXES, GUESS_SHARE = 10, 0.5


def _restyled(picture: Image.Image, like: Image.Image, seed: int, inverted: bool) -> Image.Image:
    own, other = (torch.from_numpy(np.array(each, np.float32)).permute(2, 0, 1)[None] / 255 for each in (picture, like))
    [styled] = restyle(1 - own if inverted else own, other, torch.tensor([seed]))
    return Image.fromarray((255 * styled).round().byte().permute(1, 2, 0).numpy())


def _plain_and_mirrored(rows: Sequence[Row], size: int, turn: int) -> tuple[Rows, Rows]:
    rows = [turned(row, turn, size) for row in rows]
    pictures = [picture_of(row, size) for row in rows]
    return Rows(map(showing, rows, pictures)), Rows(map(showing, rows, map(ImageOps.mirror, pictures)))


def agreement(first: Sequence[Found], second: Sequence[Found], least: float, classes: Sequence[int]) -> float:
    """The AP of `second`, at IoU 0.5 and 0.75, if the boxes of `first` from the score `least` were the truth.

    A class with no such box may be lost or just absent. As 0 it would reward false boxes, and left out it would hide
    a loss. So it counts as a guess between the two, which is about what false boxes earn.
    """
    claimed = Rows()
    for boxes in first:
        sure = boxes.scores >= least
        claimed.append(Row("", b"", b"", 0, 0, boxes.xyxy[sure], boxes.labels[sure], np.zeros(sure.sum(), bool)))
    values = by_class(second, claimed, all_points, (0.5, 0.75))
    labels = np.concatenate([row.labels for row in claimed])
    counts = np.array([(labels == label).sum() for label in classes])
    earned = counts * [np.mean(values.get(label, 0.0)) for label in classes]
    guess = GUESS_SHARE * earned.sum() / (counts.sum() + GUESS_BOXES)
    return float(np.mean((earned + GUESS_BOXES * guess) / (counts + GUESS_BOXES))) if classes else 0.0


class LabelFreeScore:
    def __init__(self, target: Sequence[Row], source_val: Sequence[Row], size: int, inverted: bool = False) -> None:
        """`size` is the source's. A detector may take the target at another."""
        self.size, self.target_at = size, lru_cache(1)(partial(_plain_and_mirrored, target))
        self.restyled = Rows(
            showing(row, _restyled(picture_of(row, size), picture_of(partner, size), seed, inverted))
            for seed, (row, partner) in enumerate(zip(source_val, cycle(target)))
        )

    def __call__(self, detector: Detector, runtime: Runtime) -> float:
        """From 0 to 100: the geometric mean of two APs, each of which covers the other's blind spot."""
        target, in_mirror = self.target_at(max(self.size, detector.spec.size), detector.spec.turn)
        detector = detector.turned(0)  # the mirror is of upright images
        plain, mirrored, restyled = (
            detect_all(detector, target, runtime, MIN_SCORE, MOST_BOXES),
            detect_all(detector, in_mirror, runtime, MIN_SCORE, MOST_BOXES, OTHER_ZOOM),
            detect_all(detector.for_source(), self.restyled, runtime, MIN_SCORE, MOST_BOXES),
        )
        for row, boxes in zip(target, mirrored, strict=True):
            boxes.xyxy[:, [0, 2]] = row.width - boxes.xyxy[:, [2, 0]]
        correct = by_class(restyled, self.restyled, all_points, (0.5,))
        steady = agreement(plain, mirrored, score_scale(restyled, self.restyled).confident, list(correct))
        return round(100 * float(np.sqrt(steady * np.mean(list(correct.values()) or 0))), 3)

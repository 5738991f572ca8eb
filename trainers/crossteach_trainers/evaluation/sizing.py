"""How large to show the target's images, judged with no target label. docs/methods.md has the reasons."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..data.geometry import STRIDE
from .inference import Found

RUNGS = 3  # each way, to twice and to half the size
# How large the target's objects may look beside the source's, after a step up and after a step down. A detector
# misses the small objects of a strange domain first, so those that it finds overstate their size.
MOST_ENLARGED, LEAST_REDUCED = 1.2, 1.0
SMALLER = 0.95  # than the source's, without any zoom, for there to be a reason to enlarge them
LEAST_GAIN, LEAST_ERRORS, LEAST_OBJECTS = 0.05, 3, 20  # for a step to be more than noise


class Seen(NamedTuple):
    """The confident detections on some images."""

    confidence: NDArray[np.float64]  # each image's summed scores
    labels: NDArray[np.int64]
    log_sides: NDArray[np.float64]  # of the boxes, as the network saw them

    @classmethod
    def of(cls, found: Sequence[Found], scales: Sequence[float]) -> Self:
        """`scales` take each image's pixels to the network's."""
        sides = [(boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]) * scale for boxes, scale in zip(found, scales, strict=True)]
        return cls(
            np.array([boxes.scores.sum() for boxes in found], float),
            np.concatenate([boxes.labels for boxes in found]),
            np.log(np.concatenate(sides, dtype=float).clip(min=1)).mean(1),
        )

    def size_beside(self, other: "Seen") -> float:
        """How many times larger its objects are, class by class, since the domains may hold other shares of each."""
        shared = np.intersect1d(self.labels, other.labels)
        parts = [[seen.log_sides[seen.labels == label] for seen in (self, other)] for label in shared]
        weights = [len(a) * len(b) / (len(a) + len(b)) for a, b in parts]
        return float(np.exp(np.average([a.mean() - b.mean() for a, b in parts], weights=weights))) if parts else np.nan

    def surer_than(self, other: "Seen", least_gain: float = LEAST_GAIN) -> bool:
        """On the same images, by that share of its confidence."""
        gains = self.confidence - other.confidence
        noise = max(least_gain * other.confidence.mean(), LEAST_ERRORS * gains.std() / len(gains) ** 0.5)
        return len(self.labels) >= LEAST_OBJECTS and bool(gains.mean() > noise)


def whole_cells(zoom: float, size: int) -> float:
    """The nearest zoom that takes `size` to a side that networks accept."""
    return 1.0 if zoom == 1 else STRIDE * max(2, round(zoom * size / STRIDE)) / size


def fitting_zoom(source: Seen, target_at: Callable[[float], Seen], size: int) -> float:
    """Step up, or else down, while the detector gets surer and the objects do not pass the source's size.

    Neither is enough alone: a detector also gets surer of enlarged clutter, and its boxes' size is mostly its habit.
    """
    zoom, seen = 1.0, target_at(1.0)
    for way in (1, -1):
        for further in (whole_cells(2 ** (way * (rung + 1) / RUNGS), size) for rung in range(RUNGS)):
            if (further - zoom) * way <= 0:  # a small size has fewer rungs
                continue
            there = target_at(further)
            ratio = there.size_beside(source)
            fits = ratio <= min(MOST_ENLARGED, SMALLER * further) if way > 0 else ratio >= LEAST_REDUCED
            if not (fits and there.surer_than(seen)):
                break
            zoom, seen = further, there
        if zoom != 1:
            break
    return zoom

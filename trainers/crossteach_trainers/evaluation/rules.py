"""Average precision under each of the rules that papers report. They differ by a point or more."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..config import Rule
from ..data.dataset import Dataset
from .coco import coco_precision
from .inference import Found, Rows
from .matching import match

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()
Curve = NDArray[np.float64]


def _envelope(precision: Curve) -> Curve:
    return np.maximum.accumulate(precision[::-1])[::-1]


def eleven_points(recall: Curve, precision: Curve) -> float:
    """VOC 2007: the mean of the best precision at recalls from 0, 0.1, …, 1 on."""
    return float(np.mean([precision[recall >= step * 0.1].max(initial=0) for step in range(11)]))


def all_points(recall: Curve, precision: Curve) -> float:
    """VOC from 2010: the area under the envelope."""
    return float((np.diff(recall, prepend=0) * _envelope(precision)).sum())


def trapezoid(recall: Curve, precision: Curve) -> float:
    """YOLOv5: 101 points of the envelope, which it draws on in a straight line to no precision at full recall."""
    if not len(recall):
        return 0.0
    steps = np.linspace(0, 1, 101)
    return float(np.trapezoid(np.interp(steps, np.r_[0, recall, 1], _envelope(np.r_[1, precision, 0])), steps))


AREAS: dict[str, Callable[[Curve, Curve], float]] = {"voc07": eleven_points, "voc": all_points, "yolov5": trapezoid}


def by_class(
    found: Sequence[Found],
    data: Dataset | Rows,
    area: Callable[[Curve, Curve], float],
    thresholds: Sequence[float] = IOU_THRESHOLDS,
) -> dict[int, list[float]]:
    """For each class that has boxes, its AP at each IoU threshold."""
    matches, values = match(found, data, thresholds), dict[int, list[float]]()
    for label, objects in zip(*np.unique(matches.objects, return_counts=True), strict=True):
        own = matches.labels == label
        curves = (
            hit[hit | miss].cumsum() for hit, miss in zip(matches.hits[:, own], matches.misses[:, own], strict=True)
        )
        values[int(label)] = [area(hits / objects, hits / np.arange(1, len(hits) + 1)) for hits in curves]
    return values


def average_precision(
    found: Sequence[Found], data: Dataset, classes: Sequence[str], rule: Rule = "coco"
) -> dict[str, Any]:
    """AP50 and AP50:95 in percent: means over the classes that have boxes, and for each of those."""
    values = coco_precision(found, data, len(classes)) if rule == "coco" else by_class(found, data, AREAS[rule])
    return {
        **_averages(list(values.values()) or [[0.0]]),
        "per_class": {classes[label]: _averages([own]) for label, own in values.items()},
        "rule": rule,
        "network": "teacher",
    }


def _averages(by_class_and_threshold: list[list[float]]) -> dict[str, float]:
    percent = 100 * np.array(by_class_and_threshold)
    return {"ap50": round(float(percent[:, 0].mean()), 3), "ap": round(float(percent.mean()), 3)}

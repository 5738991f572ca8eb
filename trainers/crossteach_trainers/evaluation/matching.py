"""Which detections are right, as Pascal VOC and YOLOv5 decide it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..data.dataset import Dataset
from ..data.shards import ANY_CLASS
from ..ops.boxes import inside_share, iou
from .inference import Found, Rows


class Matches(NamedTuple):
    """Every detection of a dataset, best first."""

    labels: NDArray[np.int64]
    scores: NDArray[np.float32]
    hits: NDArray[np.bool_]  # [thresholds, detections]
    misses: NDArray[np.bool_]  # one that is neither lies in an ignored region
    objects: NDArray[np.int64]  # the class of each labelled box


def _same_class(found: Found, labels: NDArray[np.int64]) -> NDArray[np.bool_]:
    same: NDArray[np.bool_] = (found.labels[:, None] == labels) | (labels == ANY_CLASS)
    return same


def overlaps(
    found: Found, truth: NDArray[np.float32], labels: NDArray[np.int64], ignored: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """[detections, boxes + 1]: IoU with each object of the same class. The last column is 0, in case there is none."""
    overlap = iou(torch.from_numpy(found.xyxy)[:, None], torch.from_numpy(truth)[None]).numpy()
    return np.pad(overlap * _same_class(found, labels) * ~ignored, ((0, 0), (0, 1)))


def match(found: Sequence[Found], data: Dataset | Rows, thresholds: Sequence[float]) -> Matches:
    """A detection claims the box of its class that it overlaps most. Each box goes to the best that claims it."""
    hits, excused, objects = [], [], []
    least = np.array(thresholds, np.float32)[:, None]
    for image, boxes in enumerate(found):
        truth, labels, ignored = data.labels(image)
        overlap = overlaps(boxes, truth, labels, ignored)
        box, claims = overlap.argmax(1), overlap.max(1) >= least
        hit = np.zeros_like(claims)
        for row, claiming in zip(hit, claims, strict=True):
            row[np.flatnonzero(claiming)[np.unique(box[claiming], return_index=True)[1]]] = True
        hits.append(hit)
        inside = inside_share(torch.from_numpy(boxes.xyxy)[:, None], torch.from_numpy(truth[ignored])[None]).numpy()
        excused.append((inside * _same_class(boxes, labels[ignored])).max(1, initial=0) >= least)
        objects.append(labels[~ignored])
    scores = np.concatenate([boxes.scores for boxes in found])
    order = np.argsort(-scores, kind="stable")
    hit, spared = (np.concatenate(parts, 1)[:, order] for parts in (hits, excused))
    labels = np.concatenate([boxes.labels for boxes in found])[order]
    return Matches(labels, scores[order], hit, ~hit & ~spared, np.concatenate(objects))

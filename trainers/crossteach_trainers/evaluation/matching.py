"""Which detections are right, as Pascal VOC and YOLOv5 decide it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..data.dataset import Dataset
from ..data.shards import ANY_CLASS
from ..ops.boxes import inside_share, iou
from .inference import Found


class Matches(NamedTuple):
    """Every detection of a dataset, best first."""

    labels: NDArray[np.int64]
    scores: NDArray[np.float32]
    hits: NDArray[np.bool_]  # [thresholds, detections]
    misses: NDArray[np.bool_]  # one that is neither lies in an ignored region
    objects: NDArray[np.int64]  # the class of each labelled box


def match(found: Sequence[Found], data: Dataset, thresholds: Sequence[float]) -> Matches:
    """A detection claims the box of its class that it overlaps most. Each box goes to the best that claims it."""
    hits, excused, objects = [], [], []
    least = np.array(thresholds, np.float32)[:, None]
    for image, boxes in enumerate(found):
        truth, labels, ignored = data.labels(image)
        ours, theirs = torch.from_numpy(boxes.xyxy)[:, None], torch.from_numpy(truth)[None]
        same = (boxes.labels[:, None] == labels) | (labels == ANY_CLASS)
        overlap = np.pad(iou(ours, theirs).numpy() * same * ~ignored, ((0, 0), (0, 1)))  # a column, if there is no box
        box, claims = overlap.argmax(1), overlap.max(1) >= least
        hit = np.zeros_like(claims)
        for row, claiming in zip(hit, claims, strict=True):
            row[np.flatnonzero(claiming)[np.unique(box[claiming], return_index=True)[1]]] = True
        hits.append(hit)
        excused.append((inside_share(ours, theirs).numpy() * same * ignored).max(1, initial=0) >= least)
        objects.append(labels[~ignored])
    scores = np.concatenate([boxes.scores for boxes in found])
    order = np.argsort(-scores, kind="stable")
    hit, spared = (np.concatenate(parts, 1)[:, order] for parts in (hits, excused))
    labels = np.concatenate([boxes.labels for boxes in found])[order]
    return Matches(labels, scores[order], hit, ~hit & ~spared, np.concatenate(objects))

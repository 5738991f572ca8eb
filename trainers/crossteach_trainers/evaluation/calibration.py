"""Confidence thresholds on the detector's own scale of scores."""

from collections.abc import Sequence

import numpy as np
import torch

from ..data.dataset import Dataset
from ..data.shards import ANY_CLASS
from ..ops.boxes import iou
from .inference import Found

MATCH_IOU = 0.5
UNCALIBRATED = 0.5  # for a detector that finds nothing right, and whose boxes are not worth learning from


def best_threshold(found: Sequence[Found], data: Dataset, recall_weight: float = 1.0) -> float:
    """The score at which the F-measure over all classes is highest. `recall_weight` is the measure's β."""
    outcomes, objects = [], 0
    for image, boxes in enumerate(found):
        truth, labels, ignored = data.labels(image)
        objects += int((~ignored).sum())
        overlaps = iou(torch.from_numpy(boxes.xyxy)[:, None], torch.from_numpy(truth)[None]).numpy()
        overlaps *= (boxes.labels[:, None] == labels) | (labels == ANY_CLASS)
        free = ~ignored
        for overlap, score in zip(overlaps, boxes.scores.tolist(), strict=True):
            if hit := bool((overlap[free] >= MATCH_IOU).any()):
                free[np.argmax(overlap * free)] = False
            if hit or not (overlap[ignored] >= MATCH_IOU).any():
                outcomes.append((score, hit))
    if not any(hit for _, hit in outcomes):
        return UNCALIBRATED
    scores, hits = np.array(sorted(outcomes, reverse=True)).T
    measure = hits.cumsum() / (recall_weight**2 * objects + np.arange(1, len(hits) + 1))
    return float(scores[measure.argmax()])

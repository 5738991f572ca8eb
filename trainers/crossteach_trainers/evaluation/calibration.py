"""Confidence thresholds on the detector's own scale of scores."""

from collections.abc import Sequence

from ..data.dataset import Dataset
from .inference import Found
from .matching import match

UNCALIBRATED = 0.5  # for a detector that finds nothing right, and whose boxes are not worth learning from


def best_threshold(found: Sequence[Found], data: Dataset) -> float:
    """The score at which F1 over all classes, at IoU 0.5, is highest."""
    matches = match(found, data, [0.5])
    hits, misses = matches.hits[0].cumsum(), matches.misses[0].cumsum()
    if not hits.any():
        return UNCALIBRATED
    return float(matches.scores[(hits / (len(matches.objects) + hits + misses)).argmax()])

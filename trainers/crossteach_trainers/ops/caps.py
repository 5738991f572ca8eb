"""Class-aware adaptive pseudo-label selection: VT's section 3.2.2."""

import torch
from torch import Tensor

from ..structures import Boxes


def confidence_histogram(found: Boxes, classes: int, bins: int) -> Tensor:
    """[classes, bins]: valid boxes by confidence. Bin i covers (i / bins, (i + 1) / bins]."""
    cell = found.labels * bins + ((found.scores * bins).ceil().long() - 1).clamp(0, bins - 1)
    counts = found.scores.new_zeros(classes * bins).index_add_(0, cell.flatten(), found.valid.flatten().float())
    return counts.view(classes, bins)


def move_thresholds(thresholds: Tensor, histogram: Tensor, rate: float, right_edge: bool) -> Tensor:
    """Eq. 2: move each threshold toward its class's fullest bin. A class with no box keeps its own."""
    mode = (histogram.argmax(1) + int(right_edge)) / histogram.shape[1]
    return torch.where(histogram.sum(1) > 0, thresholds + rate * (mode - thresholds), thresholds)


def select(found: Boxes, thresholds: Tensor) -> Boxes:
    """Eq. 3: the boxes at or above their class's threshold."""
    return found.where(found.scores >= thresholds[found.labels])

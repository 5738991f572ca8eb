"""The two operations behind VT's targeted alignment."""

from torch import Tensor

from ..structures import Boxes
from .boxes import contains


def saliency(boxes: Boxes, points: Tensor) -> Tensor:
    """Eq. 8's m, [B, L]: the highest score among the boxes that hold each point. A label scores 1."""
    return (contains(boxes.xyxy, points) * (boxes.scores * boxes.valid)[..., None]).amax(1)


def reverse_gradient(features: Tensor, scale: float) -> Tensor:
    """The same values, whose gradient is multiplied by −scale."""
    fixed = features.detach()
    return fixed + scale * (fixed - features)

"""Values that change over a stage. `progress` runs from 0 to 1."""

import math

from torch import Tensor

Number = float | Tensor  # a step that a GPU replays has its progress in a tensor


def cosine(start: float, end: float, progress: Number) -> Number:
    angle = math.pi * progress
    return end + (start - end) * (1 + (angle.cos() if isinstance(angle, Tensor) else math.cos(angle))) / 2


def ramp(progress: Number, length: float) -> Number:
    """From 0 to 1 over the first `length` of the stage."""
    share = progress / length if length > 0 else 1.0
    return share.clamp(max=1) if isinstance(share, Tensor) else min(1.0, share)

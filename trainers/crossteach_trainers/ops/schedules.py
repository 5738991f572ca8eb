"""Values that change over a stage. `progress` runs from 0 to 1."""

import math


def cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def ramp(progress: float, length: float) -> float:
    """From 0 to 1 over the first `length` of the stage."""
    return min(1.0, progress / length) if length > 0 else 1.0

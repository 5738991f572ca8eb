"""The exponential moving average that makes a teacher."""

import torch
from torch import Tensor


@torch.no_grad()
def ema_update(averages: list[Tensor], values: list[Tensor], rate: float) -> None:
    """In place, average ← rate · average + (1 − rate) · value. Integer tensors are copied."""
    pairs = list(zip(averages, values, strict=True))
    if floats := [pair for pair in pairs if pair[0].is_floating_point()]:
        torch._foreach_lerp_([average for average, _ in floats], [value for _, value in floats], 1 - rate)
    if integers := [pair for pair in pairs if not pair[0].is_floating_point()]:
        torch._foreach_copy_([average for average, _ in integers], [value for _, value in integers])

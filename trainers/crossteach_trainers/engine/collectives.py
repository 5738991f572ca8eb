"""What workers tell each other. With one worker these do nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def workers() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def total(values: Tensor) -> Tensor:
    """The sum over workers, without a gradient."""
    values = values.detach()
    if workers() > 1:
        values = values.clone()
        dist.all_reduce(values)
    return values


@torch.no_grad()
def average_in_place(tensors: list[Tensor]) -> None:
    """Replace each tensor by its mean over workers, in one message."""
    if workers() > 1 and tensors:
        flat = total(torch.cat([tensor.flatten() for tensor in tensors])) / workers()
        parts = flat.split([tensor.numel() for tensor in tensors])
        torch._foreach_copy_(tensors, [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)])


def gather(value: T) -> list[T]:
    """Every worker's value, in rank order. It also waits for all of them."""
    if workers() == 1:
        return [value]
    values: list[Any] = [None] * workers()
    dist.all_gather_object(values, value)
    return values


def on_first_worker(function: Callable[[], T]) -> T:
    """Call it there alone. Every worker waits for it, and gets its result."""
    result: Any = gather(function() if rank() == 0 else None)[0]
    return result  # type: ignore[no-any-return]

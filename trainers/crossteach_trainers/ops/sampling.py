"""Random draws inside a step. They depend on each image's own seed, and so not on the number of workers."""

import torch
from torch import Tensor

_LOW_BITS = 2**32 - 1


def uniform(seeds: Tensor, count: int, use: int = 0) -> Tensor:
    """[B, count] values in [0, 1) from seeds [B]. Each `use` gives other values."""
    state = (seeds[:, None] + (torch.arange(count, device=seeds.device) + (use << 26)) * 0x9E3779B1) & _LOW_BITS
    for _ in range(2):  # an integer hash whose products fit in 63 bits
        state = ((state ^ (state >> 16)) * 0x45D9F3B) & _LOW_BITS
    return ((state ^ (state >> 16)) >> 8).float() / 2**24


def balanced(
    positive: Tensor, negative: Tensor, count: int, positive_share: float, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Up to `count` of each image's candidates [B, K], with positives up to their share. Returns indices and a mask."""
    count = min(count, positive.shape[1])
    favoured = torch.where(positive, noise, -1).topk(int(count * positive_share)).indices
    chosen = torch.zeros_like(positive).scatter_(1, favoured, True) & positive
    priority, index = torch.where(chosen, 2 + noise, torch.where(negative, noise, -1)).topk(count)
    return index, priority >= 0


def mask_blocks(images: Tensor, seeds: Tensor, block: int, share: float) -> Tensor:
    """The images with each square block, at this chance, filled with its image's mean colour."""
    height, width = images.shape[2:]
    rows, columns = -(-height // block), -(-width // block)
    hidden = (uniform(seeds, rows * columns, use=1) < share).view(-1, 1, rows, columns)
    hidden = hidden.repeat_interleave(block, 2).repeat_interleave(block, 3)[..., :height, :width]
    return torch.where(hidden, images.mean((2, 3), keepdim=True), images).contiguous(memory_format=torch.channels_last)

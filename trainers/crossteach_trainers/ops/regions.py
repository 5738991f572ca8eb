"""RoIAlign over a feature pyramid, in fixed shapes. It equals torchvision's `MultiScaleRoIAlign` with two samples."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .boxes import area

SAMPLES = 2  # along each side of a bin


def _taps(low: Tensor, high: Tensor, cells: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells [N, bins, 2 × SAMPLES] that each bin reads, and their weights."""
    places = (torch.arange(bins * SAMPLES, device=low.device) + 0.5) / (bins * SAMPLES)
    at, last = low[:, None] + (high - low).clamp(min=1)[:, None] * places, cells[:, None] - 1
    inside, at = (at >= -1) & (at <= last + 1), torch.minimum(at.clamp(min=0), last)
    before = at.floor()
    read = torch.stack([before, torch.minimum(before + 1, last)], -1).long()
    weights = torch.stack([1 - (at - before), at - before], -1) * inside[..., None] / SAMPLES
    return read.view(-1, bins, 2 * SAMPLES), weights.view(-1, bins, 2 * SAMPLES)


def pool_regions(maps: list[Tensor], strides: list[int], regions: Tensor, bins: int) -> Tensor:
    """[B × R, C × bins²] from maps [B, C, h, w] and regions [B, R, 4], each read on the level that suits its size.

    Every output is a weighted sum of a few rows of one table, which is an embedding bag.
    """
    table = torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1).float()
    images, cells, channels = table.shape
    boxes = regions.flatten(0, 1)
    level = (4 + (area(boxes).clamp(min=1).sqrt() / 224).log2() + 1e-6 - math.log2(strides[0])).floor()
    level = level.clamp(0, len(maps) - 1).long()
    heights, widths = (torch.stack([boxes.new_full([], each.shape[axis]) for each in maps]) for axis in (2, 3))
    sizes = (heights * widths).long()
    image = torch.arange(images, device=boxes.device)[:, None].expand(regions.shape[:2]).flatten()
    first = image * cells + (sizes.cumsum(0) - sizes)[level]
    x1, y1, x2, y2 = (boxes / (strides[0] * 2.0**level)[:, None]).unbind(1)
    (rows, down), (columns, across) = _taps(y1, y2, heights[level], bins), _taps(x1, x2, widths[level], bins)
    rows = first[:, None, None] + rows * widths.long()[level][:, None, None]
    index = (rows[:, :, None, :, None] + columns[:, None, :, None, :]).reshape(-1, 4 * SAMPLES**2)
    weights = (down[:, :, None, :, None] * across[:, None, :, None, :]).reshape(-1, 4 * SAMPLES**2)
    table = table.flatten(0, 1)
    if torch.compiler.is_exporting():  # ONNX has no such operator
        pooled = torch.stack([table[i] * w[:, None] for i, w in zip(index.T, weights.T, strict=True)]).sum(0)
    else:
        pooled = F.embedding_bag(index, table, per_sample_weights=weights, mode="sum")
    return pooled.view(-1, bins**2, channels).transpose(1, 2).flatten(1)

"""A feature pyramid, with strided convolutions for the levels past the backbone's."""

import torch.nn.functional as F
from torch import Tensor, nn


class Pyramid(nn.Module):
    def __init__(self, channels: list[int], width: int, levels: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(each, width, 1) for each in channels)
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in channels)
        self.extra = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for _ in range(levels - len(channels)))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [lateral(level) for lateral, level in zip(self.lateral, maps, strict=True)]
        for i in reversed(range(len(merged) - 1)):
            merged[i] = merged[i] + F.interpolate(merged[i + 1], scale_factor=2)
        levels = [smooth(level) for smooth, level in zip(self.smooth, merged, strict=True)]
        for i, extra in enumerate(self.extra):
            levels.append(extra(levels[-1].relu() if i else levels[-1]))
        return levels

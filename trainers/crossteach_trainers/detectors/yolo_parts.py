"""A neck and a head of YOLOv8's shape for a timm backbone. They need no Ultralytics.

Model files hold the layers' names, which is why those are short.
"""

from collections import OrderedDict
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..structures import Features
from .backbone import STRIDES, Backbone
from .base import Spec

DISTANCE_BINS = 16


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, linear: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.bn, self.linear = nn.BatchNorm2d(outputs), linear

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.bn(self.conv(maps))
        return maps if self.linear else F.silu(maps, inplace=True)


class _Merge(nn.Module):
    """Joins two maps. Half of the channels also go through two 3×3 convolutions."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.cv1, self.cv2 = ConvBlock(inputs, outputs), ConvBlock(outputs + half, outputs)
        self.m = nn.Sequential(nn.Sequential(OrderedDict((f"cv{i}", ConvBlock(half, half, 3)) for i in (1, 2))))

    def forward(self, *maps: Tensor) -> Tensor:
        joined = self.cv1(torch.cat(maps, 1))
        merged: Tensor = self.cv2(torch.cat([joined, self.m(joined.chunk(2, 1)[1])], 1))
        return merged


class _Context(nn.Module):
    """Each cell beside the maxima within 2, 4 and 6 cells of it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = ConvBlock(inputs, inputs // 2, linear=True), ConvBlock(inputs // 2 * 4, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        wider = accumulate(range(3), lambda last, _: F.max_pool2d(last, 5, 1, 2), initial=self.cv1(maps))
        pooled: Tensor = self.cv2(torch.cat(list(wider), 1))
        return pooled


class TimmBody(nn.Module):
    """A timm backbone under a path-aggregation neck."""

    conv_block = ConvBlock

    def __init__(self, spec: Spec, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(spec.model.backbone, pretrained)
        self.backbone_channels = c3, c4, c5 = self.backbone.channels
        self.neck_channels = n3, n4, n5 = [spec.model.width << level for level in range(3)]
        self.pool = _Context(c5, n5)
        self.up4, self.up3 = _Merge(n5 + c4, n4), _Merge(n4 + c3, n3)
        self.reduce3, self.down4 = ConvBlock(n3, n3, 3, 2), _Merge(n3 + n4, n4)
        self.reduce4, self.down5 = ConvBlock(n4, n4, 3, 2), _Merge(n4 + n5, n5)

    def forward(self, images: Tensor) -> Features:
        maps = c3, c4, c5 = self.backbone(images)
        p5 = self.pool(c5)
        p4 = self.up4(F.interpolate(p5, scale_factor=2), c4)
        n3 = self.up3(F.interpolate(p4, scale_factor=2), c3)
        n4 = self.down4(self.reduce3(n3), p4)
        return Features(maps, [n3, n4, self.down5(self.reduce4(n4), p5)])

    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        return self.backbone.early_parameters(stride)


class PlainHead(nn.Module):
    """For each level, `cv2` gives each side's distance in bins, and `cv3` the class scores."""

    reg_max = DISTANCE_BINS

    def __init__(self, channels: list[int], classes: int) -> None:
        super().__init__()

        def branches(width: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(ConvBlock(each, width, 3), ConvBlock(width, width, 3), nn.Conv2d(width, outputs, 1))
                for each in channels
            )

        self.stride = torch.tensor(STRIDES)
        self.cv2 = branches(max(channels[0] // 4, 4 * DISTANCE_BINS), 4 * DISTANCE_BINS)
        self.cv3 = branches(max(channels[0], min(classes, 100)), classes)
        for branch in self.cv2:  # start from boxes a few cells wide
            branch.get_parameter("2.bias").data.copy_(-0.4 * torch.arange(DISTANCE_BINS).repeat(4))
        # Stored models have this constant, which nothing reads.
        self.register_load_state_dict_pre_hook(lambda _, state, at, *__: state.pop(f"{at}dfl.conv.weight", None))

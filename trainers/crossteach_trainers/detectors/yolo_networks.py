"""Building YOLO networks from Ultralytics' parts."""

import copy
import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..names import fold
from ..structures import Features
from .backbone import STRIDES, Backbone
from .base import DenseDetector, Spec
from .ultralytics_files import SPPF, C2f, Conv, Detect, build_model, read_weights


class _PlainDetect(Detect):  # type: ignore[misc]
    legacy = True  # YOLOv8's class branch. Ultralytics sets this on the base class for each model it parses.


class TimmBody(nn.Module):
    """A timm backbone under a path-aggregation neck of YOLOv8's blocks."""

    def __init__(self, spec: Spec, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(spec.model.backbone, pretrained)
        self.backbone_channels = c3, c4, c5 = self.backbone.channels
        self.neck_channels = n3, n4, n5 = [spec.model.width << level for level in range(3)]
        self.pool = SPPF(c5, n5)
        self.up4, self.up3 = C2f(n5 + c4, n4), C2f(n4 + c3, n3)
        self.reduce3, self.down4 = Conv(n3, n3, 3, 2), C2f(n3 + n4, n4)
        self.reduce4, self.down5 = Conv(n4, n4, 3, 2), C2f(n4 + n5, n5)

    def forward(self, images: Tensor) -> Features:
        maps = c3, c4, c5 = self.backbone(images)
        p5 = self.pool(c5)
        p4 = self.up4(torch.cat([F.interpolate(p5, scale_factor=2), c4], 1))
        n3 = self.up3(torch.cat([F.interpolate(p4, scale_factor=2), c3], 1))
        n4 = self.down4(torch.cat([self.reduce3(n3), p4], 1))
        return Features(maps, [n3, n4, self.down5(torch.cat([self.reduce4(n4), p5], 1))])

    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        return self.backbone.early_parameters(stride)


class UltralyticsBody(nn.Module):
    """Every layer of an Ultralytics detection model but its head."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.layers, self.neck_layers = model.model[:-1], model.model[-1].f
        with torch.no_grad():
            outputs = self.eval()._run(torch.zeros(1, 3, 64, 64))
        self.train()
        backbone = outputs[: len(model.yaml["backbone"])]
        self.layer_strides = [64 // out.shape[-1] if isinstance(out, Tensor) else 0 for out in backbone]
        # VT reads each stride's last layer before the pooling block: 4, 6 and 8 in YOLOv5.
        end = next((i for i, layer in enumerate(self.layers) if isinstance(layer, SPPF)), len(backbone))
        last = {stride: i for i, stride in enumerate(self.layer_strides[:end])}
        self.backbone_layers = [last[int(stride)] for stride in model.stride if int(stride) in last]
        self.backbone_channels = [outputs[i].shape[1] for i in self.backbone_layers]
        self.neck_channels = [outputs[i].shape[1] for i in self.neck_layers]

    def _run(self, images: Tensor) -> list[Tensor]:
        outputs = [images]  # -1 means the previous layer, so the images stand last until there is one
        for i, layer in enumerate(self.layers):
            out = layer(outputs[layer.f] if isinstance(layer.f, int) else [outputs[j] for j in layer.f])
            outputs = [*outputs[:i], out]
        return outputs

    def forward(self, images: Tensor) -> Features:
        outputs = self._run(images)
        return Features([outputs[i] for i in self.backbone_layers], [outputs[i] for i in self.neck_layers])

    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        early = [layer for layer, own in zip(self.layers, self.layer_strides, strict=False) if 0 < own <= stride]
        return [parameter for layer in early for parameter in layer.parameters()]


class YoloFamily(DenseDetector):
    """A YOLO backbone and neck, Ultralytics' own or on timm, under the head that a subclass adds."""

    def __init__(self, spec: Spec, pretrained: bool = False, trained: Any = None) -> None:
        """`trained` is an Ultralytics model to take the weights from."""
        super().__init__(spec)
        model = build_model(spec.network, trained) if spec.network is not None else None
        self.body = TimmBody(spec, pretrained) if model is None else UltralyticsBody(model)
        self.strides = list(STRIDES) if model is None else [int(stride) for stride in model.stride]
        self.backbone_channels, self.neck_channels = self.body.backbone_channels, self.body.neck_channels
        self.add_head(spec, None if model is None else model.model[-1], {} if trained is None else trained.names)

    @abstractmethod
    def add_head(self, spec: Spec, own_head: Any, known: dict[int, str]) -> None:
        """`own_head` is the Ultralytics model's, if there is one, and `known` are the classes it was trained on."""

    @classmethod
    def initial(cls, spec: Spec) -> Self:
        if spec.model.weights is None:
            return super().initial(spec)
        network, trained, origin, _ = read_weights(spec.model.weights, len(spec.classes))
        return cls(replace(spec, network=network, origin=origin, letterbox=spec.detector == "yolo"), trained=trained)

    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        return self.body.early_parameters(stride)

    def for_inference(self) -> Self:
        """A copy with each BatchNorm folded into its convolution."""
        folded = copy.deepcopy(self)
        for block in [module for module in folded.modules() if type(module).forward is Conv.forward]:
            if isinstance(block.conv, nn.Conv2d) and isinstance(block.bn, nn.BatchNorm2d):
                block.conv, block.bn = nn.utils.fuse_conv_bn_eval(block.conv, block.bn), nn.Identity()
        return folded

    def features(self, images: Tensor) -> Features:
        features: Features = self.body(images)
        return features


def plain_head(channels: list[int], classes: int) -> Any:
    head = _PlainDetect(classes, ch=channels)
    head.stride = torch.tensor(STRIDES)
    for branch in head.cv2:  # start from boxes a few cells wide
        branch[-1].bias.data.copy_(-0.4 * torch.arange(head.reg_max).repeat(4))
    return head


@torch.no_grad()
def give_classes(head: Any, spec: Spec, known: dict[int, str]) -> None:
    """Make the head score the spec's classes. Those it knows by name keep their weights."""
    rows = {fold(name): row for row, name in known.items()}
    head.nc, head.no = len(spec.classes), len(spec.classes) + 4 * head.reg_max
    for branches in (head.cv3, getattr(head, "one2one_cv3", None) or []):
        for branch, stride in zip(branches, head.stride.tolist(), strict=False):
            old, branch[-1] = branch[-1], nn.Conv2d(branch[-1].in_channels, head.nc, 1)
            branch[-1].bias.fill_(math.log(5 / head.nc / (640 / stride) ** 2))  # Ultralytics' prior
            for new, name in enumerate(spec.class_keys):
                if (row := rows.get(name)) is not None:
                    branch[-1].weight[new], branch[-1].bias[new] = old.weight[row], old.bias[row]

"""What the YOLO detectors share. Ultralytics is imported only for one of its own networks."""

import copy
import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..names import fold
from ..structures import Features
from .backbone import STRIDES
from .base import DenseDetector, Spec
from .yolo_parts import TimmBody


class YoloFamily(DenseDetector):
    """A YOLO backbone and neck, Ultralytics' own or on timm, under the head that a subclass adds."""

    def __init__(self, spec: Spec, pretrained: bool = False, trained: Any = None) -> None:
        """`trained` is an Ultralytics model to take the weights from."""
        super().__init__(spec)
        self.body: Any
        if spec.network is None:
            self.body, self.strides, own_head = TimmBody(spec, pretrained), list(STRIDES), None
        else:
            from .ultralytics_body import UltralyticsBody
            from .ultralytics_files import build_model

            model = build_model(spec.network, trained)
            self.body, self.strides, own_head = UltralyticsBody(model), list(map(int, model.stride)), model.model[-1]
        self.backbone_channels, self.neck_channels = self.body.backbone_channels, self.body.neck_channels
        self.add_head(spec, own_head, {} if trained is None else trained.names)

    @abstractmethod
    def add_head(self, spec: Spec, own_head: Any, known: dict[int, str]) -> None:
        """`own_head` is the Ultralytics model's, if there is one, and `known` are the classes it was trained on."""

    @classmethod
    def initial(cls, spec: Spec) -> Self:
        if spec.model.weights is None:
            return super().initial(spec)
        from .ultralytics_files import read_weights

        network, trained, origin, _ = read_weights(spec.model.weights, len(spec.classes))
        return cls(replace(spec, network=network, origin=origin, letterbox=spec.detector == "yolo"), trained=trained)

    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        return list(self.body.early_parameters(stride))

    def for_inference(self) -> Self:
        """A copy with each BatchNorm folded into its convolution."""
        folded = copy.deepcopy(self) if self._foldable() else self
        for block in folded._foldable():
            block.conv, block.bn = nn.utils.fuse_conv_bn_eval(block.conv, block.bn), nn.Identity()
        return folded

    def _foldable(self) -> list[Any]:
        blocks = (module for module in self.modules() if type(module).forward is self.body.conv_block.forward)
        return [block for block in blocks if isinstance(block.conv, nn.Conv2d) and isinstance(block.bn, nn.BatchNorm2d)]

    def features(self, images: Tensor) -> Features:
        features: Features = self.body(images)
        return features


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

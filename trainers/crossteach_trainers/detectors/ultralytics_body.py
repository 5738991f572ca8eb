"""An Ultralytics network as a backbone and a neck."""

from typing import Any

import torch
from torch import Tensor, nn

from ..structures import Features
from .ultralytics_files import SPPF, Conv


class UltralyticsBody(nn.Module):
    """Every layer of an Ultralytics detection model but its head."""

    conv_block = Conv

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

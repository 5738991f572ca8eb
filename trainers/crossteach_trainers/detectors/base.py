"""What a method may ask of a detector."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..config import FcosConfig, ModelConfig
from ..ops.boxes import contains, pick, suppress
from ..structures import Boxes, Dense, Features, Terms, View

CANDIDATES_PER_BOX = 10  # scores that enter NMS, for each box that may leave it


@dataclass(frozen=True)
class Spec:
    """All that is needed to build a detector again, with no download."""

    detector: str
    classes: tuple[str, ...]
    size: int
    model: ModelConfig = field(default_factory=ModelConfig)
    fcos: FcosConfig = field(default_factory=FcosConfig)
    network: dict[str, Any] | None = None  # an Ultralytics architecture
    origin: str | None = None  # where the first weights came from; None if they were random


class Detector(nn.Module, ABC):
    strides: list[int]  # of the neck's maps
    backbone_channels: list[int]
    neck_channels: list[int]

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    @classmethod
    @abstractmethod
    def initial(cls, spec: Spec) -> "Detector":
        """A detector ready for training, with whatever pretrained weights the spec names."""

    @abstractmethod
    def features(self, images: Tensor) -> Features:
        """Images are [B, 3, H, W], RGB from 0 to 1, with sides that are multiples of 32."""

    @abstractmethod
    def loss(self, features: Features, view: View) -> Terms:
        """The supervised loss against `view.boxes`. Padding and ignored regions do not count."""

    @abstractmethod
    def detect(
        self, features: Features, extent: Tensor, min_score: float, limit: int, nms: float | None = None
    ) -> Boxes:
        """Up to `limit` boxes an image, best first, inside `extent`. `nms` replaces the detector's own IoU."""

    @abstractmethod
    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        """The parameters behind the maps of this stride and finer."""


class DenseDetector(Detector):
    """A detector that predicts at every location."""

    nms_iou: float
    class_gain = 1.0  # the weight of the class term among this detector's losses

    @abstractmethod
    def dense(self, features: Features) -> Dense: ...

    @abstractmethod
    def distill_boxes(self, student: Dense, teacher: Dense, weight: Tensor, on_picture: Tensor) -> Terms:
        """Losses that draw the student's localisation toward the teacher's, each location weighted [B, L]."""

    def detect(
        self, features: Features, extent: Tensor, min_score: float, limit: int, nms: float | None = None
    ) -> Boxes:
        dense = self.dense(features)
        scores = dense.logits.sigmoid()
        if dense.iou_logits is not None:
            scores = (scores * dense.iou_logits.sigmoid()[..., None]).sqrt()
        # A cell at the picture's edge may have its centre on the padding.
        reach = extent + extent.new_tensor([-1, -1, 1, 1]) * self.strides[0]
        scores = (scores * contains(reach, dense.points)[..., None]).flatten(1)
        best, index = scores.topk(min(limit * CANDIDATES_PER_BOX, scores.shape[1]))
        classes = len(self.spec.classes)
        xyxy = pick(dense.boxes, index // classes)
        xyxy = torch.clamp(xyxy, extent[:, None, :2].repeat(1, 1, 2), extent[:, None, 2:].repeat(1, 1, 2))
        valid = (best > min_score) & (xyxy[..., 2:] > xyxy[..., :2]).all(-1)
        return suppress(Boxes(xyxy, index % classes, best, valid), self.nms_iou if nms is None else nms, limit)


def per_location(maps: list[Tensor]) -> Tensor:
    """Maps [B, K, h, w] as one [B, L, K], in fp32."""
    return torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1).float()

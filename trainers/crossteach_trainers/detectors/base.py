"""What a method may ask of a detector."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from ..config import FcosConfig, ModelConfig, RcnnConfig, YoloV5Config
from ..errors import UserError
from ..names import fold
from ..ops.boxes import contains, counted, giou, pick
from ..ops.losses import quality_focal
from ..ops.suppression import suppress
from ..structures import Boxes, Dense, Features, Term, Terms, View, constant

CANDIDATES_PER_BOX = 4  # scores that enter NMS, for each box that may leave it


@dataclass(frozen=True)
class Spec:
    """All that is needed to build a detector again, with no download."""

    detector: str
    classes: tuple[str, ...]
    size: int
    short_side: int | None = None
    model: ModelConfig = field(default_factory=ModelConfig)
    fcos: FcosConfig = field(default_factory=FcosConfig)
    yolov5: YoloV5Config = field(default_factory=YoloV5Config)
    rcnn: RcnnConfig = field(default_factory=RcnnConfig)
    network: dict[str, Any] | None = None  # an Ultralytics architecture
    origin: str | None = None  # where the first weights came from; None if they were random
    letterbox: bool = False  # whether it is shown images as Ultralytics' own `predict` shows them
    zoom: float = 1.0  # `size` and `short_side` are this many times those at which it learnt the source
    turn: int = 0  # degrees clockwise that make its images upright. `features` takes them once they are.

    def sides(self, zoom: float) -> tuple[int, int | None]:
        """`size` and `short_side`, times `zoom`."""
        return round(zoom * self.size), self.short_side and round(zoom * self.short_side)

    @property
    def class_keys(self) -> list[str]:
        return list(map(fold, self.classes))


class Guide(NamedTuple):
    """A teacher of the same architecture, and its features of the same images."""

    teacher: Any
    features: Features


class Detector(nn.Module, ABC):
    strides: list[int]  # of the neck's maps. The backbone's are the first of them.
    backbone_channels: list[int]
    neck_channels: list[int]
    nms_iou = 0.5

    def __init__(self, spec: Spec, pretrained: bool = False) -> None:
        """Without `pretrained`, nothing is downloaded: the weights are about to be loaded."""
        super().__init__()
        self.spec = spec

    @classmethod
    def initial(cls, spec: Spec) -> Self:
        """A detector ready for training, with whatever pretrained weights the spec names."""
        if spec.model.weights is not None:
            raise UserError("--weights takes an Ultralytics model, which needs --detector yolo or yolov5.")
        origin = f"timm/{spec.model.backbone}" if spec.model.pretrained else None
        return cls(replace(spec, origin=origin), spec.model.pretrained)

    def zoomed(self, zoom: float) -> Self:
        """The same network, shown images `zoom` times as large as it learnt the source in."""
        twin, (size, short_side) = copy.copy(self), self.spec.sides(zoom / self.spec.zoom)
        twin.spec = replace(self.spec, size=size, short_side=short_side, zoom=zoom)
        return twin

    def turned(self, turn: int) -> Self:
        """The same network, for images that are upright once turned so many degrees clockwise."""
        twin = copy.copy(self)
        twin.spec = replace(self.spec, turn=turn)
        return twin

    def for_source(self) -> Self:
        """The same network, shown images as it learnt the source."""
        return self.zoomed(1).turned(0)

    def fit_to(self, sides: Tensor) -> None:
        """Before training, adjust to the width and height [boxes, 2] of the source's boxes, in input pixels."""

    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        """The parameters behind the maps of this stride and finer."""
        return []

    def for_inference(self) -> Self:
        """One that detects the same, and may be faster. It need not train."""
        return self

    def class_outputs(self) -> dict[nn.Module, list[Hashable]]:
        """The layers whose outputs depend on the classes, with a name for each output, made from `spec.class_keys`."""
        return {}

    @abstractmethod
    def features(self, images: Tensor) -> Features:
        """Images are [B, 3, H, W], RGB from 0 to 1, with sides that are multiples of 32."""

    @abstractmethod
    def loss(self, features: Features, view: View, guide: Guide | None = None) -> Terms:
        """The loss against `view.boxes`. Padding and ignored regions do not count.

        With a guide, the boxes choose the locations and its soft outputs are the targets there.
        The names of regression terms end in `box`, `distance` or `iou`, before any `_<level>`.
        """

    @abstractmethod
    def candidates(self, features: Features, extent: Tensor, count: int) -> Boxes:
        """Each image's best `count` boxes, before NMS."""

    def detect(
        self, features: Features, extent: Tensor, min_score: float, limit: int, nms: float | None = None
    ) -> Boxes:
        """Up to `limit` boxes an image, best first, inside `extent`. `nms` replaces the detector's own IoU."""
        found = clipped(self.candidates(features, extent, limit * CANDIDATES_PER_BOX), extent)
        return suppress(found.where(found.scores > min_score), self.nms_iou if nms is None else nms, limit)


class DenseDetector(Detector):
    """A detector that predicts at every location."""

    # The weights of the class and box terms among this detector's losses, per positive location.
    class_gain = 1.0
    box_gain = 1.0

    @abstractmethod
    def dense(self, features: Features) -> Dense: ...

    def distill_boxes(self, student: Dense, teacher: Dense, weight: Tensor, used: Tensor) -> Terms:
        """Losses that draw the student's localisation toward the teacher's, at the `used` locations, weighted [B, L].

        Boxes are untrained on background, so by default each counts by the teacher's score.
        """
        score = teacher.logits.amax(-1).sigmoid() * used
        losses = weight * score * (1 - giou(student.boxes, teacher.boxes))
        return {"box": Term(self.box_gain * losses.sum(), score.sum())}

    def soft_class_loss(self, student: Dense, guide: Guide, view: View, positives: Tensor) -> Term:
        """For a head whose class scores also say what is background, so that every location has to learn them."""
        with torch.no_grad():
            targets = guide.teacher.dense(guide.features).logits.sigmoid()
        losses = quality_focal(student.logits, targets).sum(-1) * counted(view, student.points)
        return Term(self.class_gain * losses.sum(), positives)

    def candidates(self, features: Features, extent: Tensor, count: int) -> Boxes:
        dense = self.dense(features)
        scores = dense.logits.sigmoid()
        if dense.iou_logits is not None:
            scores = (scores * dense.iou_logits.sigmoid()[..., None]).sqrt()
        # A cell at the picture's edge may have its centre on the padding.
        reach = extent + constant([-1, -1, 1, 1], extent) * self.strides[0]
        scores = (scores * contains(reach, dense.points)[..., None]).flatten(1)
        best, index = scores.topk(min(count, scores.shape[1]))
        classes = len(self.spec.classes)
        return Boxes(pick(dense.boxes, index // classes), index % classes, best, best > 0)


def clipped(found: Boxes, extent: Tensor) -> Boxes:
    """Within each image's extent. Those with nothing left are no longer valid."""
    xyxy = torch.clamp(found.xyxy, extent[:, None, :2].repeat(1, 1, 2), extent[:, None, 2:].repeat(1, 1, 2))
    return found._replace(xyxy=xyxy).where((xyxy[..., 2:] > xyxy[..., :2]).all(-1))


def without_regression(terms: Terms) -> Terms:
    regression = ("box", "distance", "iou")
    return {name: term for name, term in terms.items() if not name.rstrip("_0123456789").endswith(regression)}


def per_location(maps: list[Tensor]) -> Tensor:
    """Maps [B, K, h, w] as one [B, L, K], in fp32."""
    return torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1).float()

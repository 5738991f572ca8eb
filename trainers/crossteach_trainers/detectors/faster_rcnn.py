"""Faster R-CNN from torchvision's heads, with matching and sampling in padded form."""

from collections.abc import Hashable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import RPNHead

from ..errors import UserError
from ..ops import assign
from ..ops.boxes import counted, covered, grid, pick
from ..ops.losses import cross_entropy, mean_over
from ..ops.regions import pool_regions
from ..ops.sampling import balanced, uniform
from ..ops.suppression import suppress
from ..structures import Boxes, Features, Term, Terms, View, constant, named
from .backbone import Backbone
from .base import CANDIDATES_PER_BOX, Detector, Guide, Spec, clipped, per_location
from .pyramid import Pyramid

ASPECTS = (0.5, 1.0, 2.0)
ANCHORS_SAMPLED = 256  # in one image
POOLED = 7
_ANCHOR_CODE, _REGION_CODE = BoxCoder((1, 1, 1, 1)), BoxCoder((10, 10, 5, 5))


def _encode(code: BoxCoder, boxes: Tensor, references: Tensor, positive: Tensor) -> Tensor:
    unit = constant([0, 0, 1, 1], references)  # the others may be padding, whose logarithm is not finite
    boxes, references = (torch.where(positive[..., None], each, unit) for each in (boxes, references))
    deltas: Tensor = code.encode_single(boxes.flatten(0, 1), references.flatten(0, 1))
    return deltas.view_as(boxes)


def _decode(code: BoxCoder, deltas: Tensor, references: Tensor) -> Tensor:
    boxes: Tensor = code.decode_single(deltas.flatten(0, 1), references.flatten(0, 1))
    return boxes.view_as(deltas)


def _regression(deltas: Tensor, targets: Tensor, positive: Tensor, sampled: Tensor) -> Term:
    return Term(((deltas - targets).abs().sum(-1) * positive).sum(), sampled.sum())


class FasterRcnn(Detector):
    shapes: Tensor  # [levels, A, 4]: each level's anchors around the origin

    def __init__(self, spec: Spec, pretrained: bool = False) -> None:
        super().__init__(spec)
        self.strides, sizes = list(spec.rcnn.strides), spec.rcnn.anchors
        own = [stride for stride in self.strides if stride <= 32]
        if not own or own[0] not in (4, 8, 16, 32) or self.strides != [own[0] << i for i in range(len(self.strides))]:
            raise UserError("rcnn.strides must start at 4, 8, 16 or 32, and double each time.")
        if not sizes or len(sizes) % len(self.strides):
            raise UserError("rcnn.anchors needs the same number of sizes for each of rcnn.strides.")
        self.backbone = Backbone(spec.model.backbone, pretrained, own)
        self.backbone_channels, single = self.backbone.channels, len(self.strides) == 1
        width = self.backbone.channels[0] if single else spec.model.width
        self.neck_channels = [width] * len(self.strides)
        self.pyramid = nn.Identity() if single else Pyramid(self.backbone.channels, width, len(self.strides))

        tall = torch.tensor(ASPECTS).sqrt()
        half = torch.tensor(sizes).view(len(self.strides), -1, 1, 1) * torch.stack([1 / tall, tall], -1) / 2
        self.register_buffer("shapes", torch.cat([-half, half], -1).flatten(1, 2))
        self.rpn = RPNHead(width, self.shapes.shape[1])
        self.hidden = TwoMLPHead(width * POOLED**2, spec.rcnn.hidden)
        self.predictor = FastRCNNPredictor(spec.rcnn.hidden, len(spec.classes) + 1)  # class 0 is background
        for layer, deviation in ((self.predictor.cls_score, 0.01), (self.predictor.bbox_pred, 0.001)):
            nn.init.normal_(layer.weight, std=deviation)
            nn.init.zeros_(layer.bias)

    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        return self.backbone.early_parameters(stride)

    def class_outputs(self) -> dict[nn.Module, list[Hashable]]:
        keys: list[Hashable] = [None, *self.spec.class_keys]
        return {self.predictor.cls_score: keys, self.predictor.bbox_pred: [(key, i) for key in keys for i in range(4)]}

    def features(self, images: Tensor) -> Features:
        maps = self.backbone(images)
        return Features(maps, self.pyramid(maps))

    def first_stage(self, features: Features) -> tuple[Tensor, Tensor, Tensor]:
        """Objectness [B, K], deltas [B, K, 4] and anchors [B, K, 4]."""
        objectness, deltas = (per_location(maps) for maps in self.rpn(features.neck))
        levels = zip(features.neck, self.strides, self.shapes, strict=True)
        anchors = torch.cat(
            [grid([level], [stride])[0].repeat(1, 2)[:, None] + shapes for level, stride, shapes in levels]
        )
        deltas = deltas.reshape(len(deltas), -1, 4)
        return objectness.flatten(1), deltas, anchors.flatten(0, 1).expand_as(deltas)

    @torch.no_grad()
    def _proposals(self, objectness: Tensor, deltas: Tensor, anchors: Tensor, extent: Tensor) -> Boxes:
        limit = self.spec.rcnn.proposals
        best, index = objectness.topk(min(limit * CANDIDATES_PER_BOX, objectness.shape[1]))
        xyxy = _decode(_ANCHOR_CODE, pick(deltas, index), pick(anchors, index))
        found = Boxes(xyxy, torch.zeros_like(index), best.sigmoid(), xyxy.isfinite().all(-1))
        return suppress(clipped(found, extent), 0.7, limit)

    def second_stage(self, features: Features, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [B, R, 1 + C] and deltas [B, R, 1 + C, 4] for regions [B, R, 4]."""
        maps = features.neck[: len(self.backbone_channels)]
        logits, deltas = self.predictor(self.hidden(pool_regions(maps, self.strides, regions.nan_to_num(), POOLED)))
        return logits.float().view(*regions.shape[:2], -1), deltas.float().view(*regions.shape[:2], -1, 4)

    def loss(self, features: Features, view: View, guide: Guide | None = None) -> Terms:
        first = self.first_stage(features)
        return {
            **named("rpn", self._anchor_loss(*first, view, guide)),
            **self._region_loss(features, self._proposals(*first, view.extent), view, guide),
        }

    def _anchor_loss(
        self, objectness: Tensor, deltas: Tensor, anchors: Tensor, view: View, guide: Guide | None
    ) -> Terms:
        box, overlap, positive = assign.by_overlap(anchors[:1], view.boxes, 0.7, rescue=True)
        negative = (overlap < 0.3) & ~positive & counted(view, (anchors[0, :, :2] + anchors[0, :, 2:]) / 2)
        at, sampled = balanced(positive, negative, ANCHORS_SAMPLED, 0.5, uniform(view.seeds, anchors.shape[1], use=2))
        positive = pick(positive, at) & sampled
        if guide is None:
            wanted = positive.float()
            offsets = _encode(_ANCHOR_CODE, pick(view.boxes.xyxy, pick(box, at)), pick(anchors, at), positive)
        else:
            with torch.no_grad():
                logits, offsets, _ = (pick(each, at) for each in guide.teacher.first_stage(guide.features))
            wanted = logits.sigmoid()
        return {
            "class": mean_over(cross_entropy(pick(objectness, at), wanted), sampled),
            "box": _regression(pick(deltas, at), offsets, positive, sampled),
        }

    def _region_loss(self, features: Features, proposals: Boxes, view: View, guide: Guide | None) -> Terms:
        regions, valid = (
            torch.cat([proposals.xyxy, view.boxes.xyxy], 1),
            torch.cat([proposals.valid, view.boxes.valid], 1),
        )
        box, _, positive = assign.by_overlap(regions, view.boxes, 0.5, rescue=False)
        negative = valid & ~positive & (covered(regions, view.ignored) < 0.5)
        noise = uniform(view.seeds, regions.shape[1], use=3)
        count = min(self.spec.rcnn.regions, proposals.valid.shape[1])  # whatever the labels' padding
        at, sampled = balanced(positive & valid, negative, count, 0.25, noise)
        regions, box, positive = pick(regions, at), pick(box, at), pick(positive, at) & sampled
        logits, deltas = self.second_stage(features, regions)
        if guide is None:
            labels = (pick(view.boxes.labels, box) + 1) * positive
            wanted = F.one_hot(labels, logits.shape[-1]).float()
            offsets = _encode(_REGION_CODE, pick(view.boxes.xyxy, box), regions, positive)
        else:
            with torch.no_grad():
                taught, offsets = guide.teacher.second_stage(guide.features, regions)
            labels, wanted = taught.argmax(-1), taught.softmax(-1)
            positive, offsets = sampled & (labels > 0), _of_class(offsets, labels)
        return {
            "class": mean_over(-(wanted * logits.log_softmax(-1)).sum(-1), sampled),
            "box": _regression(_of_class(deltas, labels), offsets, positive, sampled),
        }

    def candidates(self, features: Features, extent: Tensor, count: int) -> Boxes:
        proposals, classes = self._proposals(*self.first_stage(features), extent), len(self.spec.classes)
        logits, deltas = self.second_stage(features, proposals.xyxy)
        scores = (logits.softmax(-1)[..., 1:] * proposals.valid[..., None]).flatten(1)
        best, index = scores.topk(min(count, scores.shape[1]))
        xyxy = _decode(
            _REGION_CODE, pick(deltas[:, :, 1:].flatten(1, 2), index), pick(proposals.xyxy, index // classes)
        )
        return Boxes(xyxy, index % classes, best, best > 0)


def _of_class(deltas: Tensor, labels: Tensor) -> Tensor:
    return deltas.gather(2, labels[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]

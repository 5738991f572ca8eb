"""FCOS with an IoU branch in place of centre-ness, as Harmonious Teacher uses it."""

import math
from collections.abc import Hashable

import torch
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from ..ops import assign
from ..ops.boxes import counted, from_distances, giou, grid, iou, pick
from ..ops.losses import cross_entropy, mean_over, one_class, varifocal
from ..structures import Dense, Features, Term, Terms, View
from .backbone import Backbone
from .base import DenseDetector, Guide, Spec, per_location
from .pyramid import Pyramid

PRIOR = 0.01  # every class's score before training


def _tower(width: int, convs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for _ in range(convs):
        layers += [nn.Conv2d(width, width, 3, padding=1, bias=False), nn.GroupNorm(width // 8, width), nn.ReLU(True)]
    return nn.Sequential(*layers)


class Fcos(DenseDetector):
    nms_iou = 0.6

    def __init__(self, spec: Spec, pretrained: bool = False) -> None:
        super().__init__(spec)
        width, levels = spec.model.width, spec.fcos.levels
        self.backbone = Backbone(spec.model.backbone, pretrained)
        self.pyramid = Pyramid(self.backbone.channels, width, levels)
        self.class_tower = _tower(width, spec.fcos.tower_convs)
        self.box_tower = _tower(width, spec.fcos.tower_convs)
        self.scores = nn.Conv2d(width, len(spec.classes) + 1, 3, padding=1)  # the last channel is the IoU branch
        self.distances = nn.Conv2d(width, 4, 3, padding=1)
        self.scales = nn.Parameter(torch.ones(levels))
        self.strides = [8 << level for level in range(levels)]
        self.backbone_channels, self.neck_channels = self.backbone.channels, [width] * levels
        for head, bias in ((self.scores, -math.log(1 / PRIOR - 1)), (self.distances, math.log(2))):
            nn.init.normal_(head.weight, std=0.01)
            nn.init.constant_(head.get_parameter("bias"), bias)
        nn.init.zeros_(self.scores.get_parameter("bias")[-1:])

    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        return self.backbone.early_parameters(stride)

    def class_outputs(self) -> dict[nn.Module, list[Hashable]]:
        return {self.scores: [*self.spec.class_keys, None]}

    def features(self, images: Tensor) -> Features:
        maps = self.backbone(images)
        return Features(maps, self.pyramid(maps))

    def dense(self, features: Features) -> Dense:
        scores = per_location([self.scores(self.class_tower(level)) for level in features.neck])
        raw = [self.distances(self.box_tower(level)).float() * self.scales[i] for i, level in enumerate(features.neck)]
        points, strides = grid(features.neck, self.strides)
        distances = per_location(raw).clamp(max=10).exp() * strides[:, None]
        return Dense(scores[..., :-1], from_distances(points, distances), scores[..., -1], points, strides)

    def loss(self, features: Features, view: View, guide: Guide | None = None) -> Terms:
        dense, config = self.dense(features), self.spec.fcos
        assert dense.iou_logits is not None
        index, positive = assign.by_size(dense, view.boxes, config.first_range, config.center_radius)
        labels, classes = pick(view.boxes.labels, index), len(self.spec.classes)
        overlap = iou(dense.boxes, pick(view.boxes.xyxy, index))
        if config.class_loss == "varifocal":  # HT's Eq. 5
            class_loss = varifocal(dense.logits, one_class(labels, overlap.detach() * positive, classes))
        else:
            class_loss = sigmoid_focal_loss(dense.logits, one_class(labels, positive.float(), classes))
        hard = Term((class_loss.sum(-1) * (counted(view, dense.points) | positive)).sum(), positive.sum())
        return {
            "class": hard if guide is None else self.soft_class_loss(dense, guide, view, hard.count),
            "box": mean_over(-overlap.clamp(min=1e-6).log(), positive),
            "iou": mean_over(cross_entropy(dense.iou_logits, overlap.detach()), positive),
        }

    def distill_boxes(self, student: Dense, teacher: Dense, weight: Tensor, used: Tensor) -> Terms:
        assert student.iou_logits is not None and teacher.iou_logits is not None
        return {
            "box": mean_over(weight * (1 - giou(student.boxes, teacher.boxes)), used),
            "iou": mean_over(weight * cross_entropy(student.iou_logits, teacher.iou_logits.sigmoid()), used),
        }

"""Ultralytics' anchor-free YOLO networks, with their loss in padded form."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..ops import assign
from ..ops.boxes import ciou, counted, from_distances, giou, grid, pick, to_distances
from ..ops.losses import cross_entropy, distribution_focal, one_class
from ..structures import Dense, Features, Term, Terms, View, named
from .base import DenseDetector, Spec, per_location
from .yolo_networks import TimmBody, UltralyticsBody, give_classes, read_weights

BOX_GAIN, CLASS_GAIN, DISTANCE_GAIN = 7.5, 0.5, 1.5  # Ultralytics' defaults
LOCATIONS_PER_BOX = 10


class Yolo(DenseDetector):
    nms_iou = 0.7
    class_gain = CLASS_GAIN

    def __init__(self, spec: Spec, pretrained: bool = False, trained: Any = None) -> None:
        """`trained` is an Ultralytics model to take every weight from."""
        super().__init__(spec)
        self.body: TimmBody | UltralyticsBody
        if spec.network is None:
            self.body, self.head = TimmBody.with_head(spec, pretrained)
        else:
            self.body, self.head = UltralyticsBody.with_head(spec.network, trained)
        give_classes(self.head, spec, trained.names if trained is not None else {})
        self.strides = [int(stride) for stride in self.head.stride]
        self.backbone_channels, self.neck_channels = self.body.backbone_channels, self.body.neck_channels

    @classmethod
    def initial(cls, spec: Spec) -> "Yolo":
        if spec.model.weights is None:
            origin = f"timm/{spec.model.backbone}" if spec.model.pretrained else None
            return cls(replace(spec, origin=origin), spec.model.pretrained)
        network, trained, origin = read_weights(spec.model.weights, len(spec.classes))
        return cls(replace(spec, network=network, origin=origin), trained=trained)

    def early_parameters(self, stride: int) -> list[nn.Parameter]:
        return self.body.early_parameters(stride)

    def features(self, images: Tensor) -> Features:
        features: Features = self.body(images)
        return features

    def dense(self, features: Features) -> Dense:
        return self._predict(features.neck, self.head.cv2, self.head.cv3)[0]

    def _predict(self, maps: list[Tensor], box_head: nn.ModuleList, class_head: nn.ModuleList) -> tuple[Dense, Tensor]:
        """Also returns each side's logits over distance bins [B, L, 4, bins]. With one bin, that is the distance."""
        logits = per_location([branch(level) for branch, level in zip(class_head, maps, strict=True)])
        sides = per_location([branch(level) for branch, level in zip(box_head, maps, strict=True)]).unflatten(
            2, (4, -1)
        )
        bins = torch.arange(sides.shape[-1], device=sides.device)
        distances = (sides.softmax(-1) * bins).sum(-1) if len(bins) > 1 else sides[..., 0]
        points, strides = grid(maps, self.strides)
        return Dense(logits, from_distances(points, distances * strides[:, None]), None, points, strides), sides

    def loss(self, features: Features, view: View) -> Terms:
        terms = self._head_loss(*self._predict(features.neck, self.head.cv2, self.head.cv3), view, LOCATIONS_PER_BOX)
        if getattr(self.head, "one2one_cv2", None) is not None:
            # YOLO26's NMS-free head learns beside the one that detects here, and does not shape the features.
            maps = [level.detach() for level in features.neck]
            predicted = self._predict(maps, self.head.one2one_cv2, self.head.one2one_cv3)
            terms |= named("one_to_one", self._head_loss(*predicted, view, 1))
        return terms

    def _head_loss(self, dense: Dense, sides: Tensor, view: View, per_box: int) -> Terms:
        index, quality = assign.task_aligned(dense, view.boxes, per_box, min_side=2 * self.strides[0])
        targets = one_class(pick(view.boxes.labels, index), quality, len(self.spec.classes))
        class_loss = cross_entropy(dense.logits, targets).sum(-1) * (counted(view, dense.points) | (quality > 0))

        # The box terms need only the positives, and there is a fixed bound on those.
        weight, at = quality.topk(min(quality.shape[1], per_box * view.boxes.valid.shape[1]))
        truth, sides, stride = pick(view.boxes.xyxy, pick(index, at)), pick(sides, at), dense.strides[at][..., None]
        distances = to_distances(dense.points[at], truth) / stride
        if sides.shape[-1] > 1:
            distance_loss = distribution_focal(sides, distances)
        else:
            height, width = view.images.shape[-2:]
            distance_loss = (sides[..., 0] - distances).abs() * stride / truth.new_tensor([width, height] * 2)
        count = quality.sum()
        return {
            "class": Term(CLASS_GAIN * class_loss.sum(), count),
            "box": Term(BOX_GAIN * (weight * (1 - ciou(pick(dense.boxes, at), truth))).sum(), count),
            "distance": Term(DISTANCE_GAIN * (weight * distance_loss.mean(-1)).sum(), count),
        }

    def distill_boxes(self, student: Dense, teacher: Dense, weight: Tensor, on_picture: Tensor) -> Terms:
        # YOLO's boxes are untrained on background, so each counts by the teacher's score.
        score = teacher.logits.amax(-1).sigmoid() * on_picture
        return {"box": Term(BOX_GAIN * (weight * score * (1 - giou(student.boxes, teacher.boxes))).sum(), score.sum())}

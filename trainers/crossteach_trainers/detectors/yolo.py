"""Anchor-free YOLO, with Ultralytics' loss in padded form."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

from ..ops import assign
from ..ops.boxes import ciou, counted, from_distances, grid, pick, to_distances
from ..ops.losses import cross_entropy, distribution_focal, one_class
from ..structures import Dense, Features, Term, Terms, View, constant, named
from .base import Guide, Spec, per_location
from .yolo_networks import YoloFamily, give_classes
from .yolo_parts import PlainHead

BOX_GAIN, CLASS_GAIN, DISTANCE_GAIN = 7.5, 0.5, 1.5  # Ultralytics' defaults
LOCATIONS_PER_BOX = 10


class Yolo(YoloFamily):
    nms_iou = 0.7
    class_gain, box_gain = CLASS_GAIN, BOX_GAIN

    def add_head(self, spec: Spec, own_head: Any, known: dict[int, str]) -> None:
        self.head: Any = PlainHead(self.neck_channels, len(spec.classes)) if own_head is None else own_head
        give_classes(self.head, spec, known)

    def class_outputs(self) -> dict[nn.Module, list[Hashable]]:
        branches = [*self.head.cv3, *(getattr(self.head, "one2one_cv3", None) or [])]
        return {branch[-1]: [*self.spec.class_keys] for branch in branches}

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

    def loss(self, features: Features, view: View, guide: Guide | None = None) -> Terms:
        dense, sides = self._predict(features.neck, self.head.cv2, self.head.cv3)
        terms = self._head_loss(dense, sides, view, LOCATIONS_PER_BOX)
        if guide is not None:
            terms["class"] = self.soft_class_loss(dense, guide, view, terms["class"].count)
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
            distance_loss = (sides[..., 0] - distances).abs() * stride / constant([width, height] * 2, truth)
        count = quality.sum()
        return {
            "class": Term(CLASS_GAIN * class_loss.sum(), count),
            "box": Term(BOX_GAIN * (weight * (1 - ciou(pick(dense.boxes, at), truth))).sum(), count),
            "distance": Term(DISTANCE_GAIN * (weight * distance_loss.mean(-1)).sum(), count),
        }

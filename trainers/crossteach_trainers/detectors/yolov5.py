"""YOLOv5 with its anchor-based head and objectness loss: VT's Eq. 1."""

import math
from collections.abc import Hashable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops import assign
from ..ops.boxes import ciou, counted, grid, pick
from ..ops.losses import cross_entropy, mean_over
from ..structures import Dense, Features, Term, Terms, View
from .base import Guide, Spec, per_location
from .yolo_networks import YoloFamily

ANCHORS = 3  # at each location
BOX_GAIN = 0.05
BALANCE = {8: 4.0, 16: 1.0, 32: 0.4}  # of the objectness loss, by stride


def fit_anchors(sides: Tensor, count: int) -> Tensor:
    """k-means on the logarithms of [boxes, 2], smallest first. It starts from quantiles of area, with no draw."""
    points = sides.clamp(min=2).log()
    points = points[points.sum(1).argsort(stable=True)]
    centres = points[((torch.arange(count) + 0.5) / count * len(points)).long()]
    for _ in range(30):
        nearest = (points[:, None] - centres).square().sum(-1).argmin(1)
        centres = centres.scatter_reduce(0, nearest[:, None].expand_as(points), points, "mean", include_self=False)
    return centres[centres.sum(1).argsort(stable=True)].exp()


class YoloV5(YoloFamily):
    nms_iou = 0.6
    anchors: Tensor  # [levels, ANCHORS, 2], in pixels

    def add_head(self, spec: Spec, own_head: object, known: dict[int, str]) -> None:
        classes = len(spec.classes)
        self.head = nn.ModuleList(nn.Conv2d(channels, ANCHORS * (5 + classes), 1) for channels in self.neck_channels)
        for conv, stride in zip(self.head, self.strides, strict=True):
            bias = conv.get_parameter("bias").data.view(ANCHORS, -1)
            bias[:, 4], bias[:, 5:] = math.log(8 / (640 / stride) ** 2), math.log(0.6 / max(classes - 1, 1))
        scales = torch.tensor(self.strides)[:, None, None] * 4 * 2 ** (torch.arange(ANCHORS)[:, None] / ANCHORS)
        self.register_buffer("anchors", scales.repeat(1, 1, 2))
        # Its terms are means over all locations or classes, and so are far smaller than a sum for each positive.
        self.class_gain, self.box_gain = BOX_GAIN * spec.yolov5.gain, 3 * BOX_GAIN * spec.yolov5.gain

    def fit_to(self, sides: Tensor) -> None:
        self.anchors.copy_(fit_anchors(sides, self.anchors.numel() // 2).view_as(self.anchors))

    def class_outputs(self) -> dict[nn.Module, list[Hashable]]:
        keys = [*range(5), *self.spec.class_keys]
        return {conv: [(anchor, key) for anchor in range(ANCHORS) for key in keys] for conv in self.head}

    def levels(self, features: Features) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each level: boxes [B, L, 4], then objectness and class logits [B, L, 1 + C], and points [L, 2]."""
        levels = []
        for conv, maps, stride, anchors in zip(self.head, features.neck, self.strides, self.anchors, strict=True):
            raw, (points, _) = per_location([conv(maps)]).unflatten(2, (ANCHORS, -1)), grid([maps], [stride])
            centres = points[:, None] + (2 * raw[..., :2].sigmoid() - 1) * stride
            half = 2 * raw[..., 2:4].sigmoid() ** 2 * anchors
            boxes = torch.cat([centres - half, centres + half], -1)
            levels.append((boxes.flatten(1, 2), raw[..., 4:].flatten(1, 2), points.repeat_interleave(ANCHORS, 0)))
        return levels

    def dense(self, features: Features) -> Dense:
        boxes, logits, points = zip(*self.levels(features), strict=True)
        parts = torch.cat(logits, 1).sigmoid()
        score = (parts[..., :1] * parts[..., 1:] if len(self.spec.classes) > 1 else parts[..., :1]).clamp(
            1e-20, 1 - 1e-6
        )
        strides = grid(features.neck, self.strides)[1].repeat_interleave(ANCHORS)
        return Dense((score / (1 - score)).log(), torch.cat(boxes, 1), None, torch.cat(points), strides)

    def loss(self, features: Features, view: View, guide: Guide | None = None) -> Terms:
        config, classes, terms = self.spec.yolov5, len(self.spec.classes), Terms()
        object_gain = (self.spec.size / 640) ** 2 if config.object_gain is None else config.object_gain
        class_gain = 0.5 * classes / 80 if config.class_gain is None else config.class_gain
        with torch.no_grad():
            taught = [logits.sigmoid() for _, logits, _ in guide.teacher.levels(guide.features)] if guide else None
        for i, (boxes, logits, points) in enumerate(self.levels(features)):
            stride, (height, width) = self.strides[i], features.neck[i].shape[2:]
            at, box, matched = assign.by_anchor_shape(view.boxes, self.anchors[i], stride, (height, width))
            overlap = ciou(pick(boxes, at), pick(view.boxes.xyxy, box))
            # Of the matches that share a location, the last sets its objectness.
            order = torch.where(matched, torch.arange(at.shape[1], device=at.device), -1)
            last = at.new_full(logits.shape[:2], -1).scatter_reduce_(1, at, order, "amax")
            if taught is None:
                objectness = pick(overlap.detach().clamp(min=0), last) * (last >= 0)
                labels = F.one_hot(pick(view.boxes.labels, box), classes).float()
            else:
                objectness, labels = taught[i][..., 0], pick(taught[i], at)[..., 1:]
            background = counted(view, points) | (last >= 0)
            own: dict[str, tuple[float, Term]] = {
                "box": (BOX_GAIN, mean_over(1 - overlap, matched)),
                "object": (
                    object_gain * BALANCE.get(stride, 4.0),
                    mean_over(cross_entropy(logits[..., 0], objectness), background),
                ),
            }
            if classes > 1:
                own["class"] = class_gain, mean_over(cross_entropy(pick(logits, at)[..., 1:], labels).mean(-1), matched)
            terms |= {
                f"{name}_{stride}": Term(config.gain * gain * t.total, t.count) for name, (gain, t) in own.items()
            }
        return terms

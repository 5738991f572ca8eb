"""Box geometry. Boxes are [..., 4] as x1, y1, x2, y2, and the functions broadcast."""

import math

import torch
from torch import Tensor

from ..structures import Boxes, View

EPS = 1e-7


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _overlap_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    width = (torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])).clamp(min=0)
    height = (torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])).clamp(min=0)
    overlap = width * height
    return overlap, area(a) + area(b) - overlap + EPS


def _hull_sides(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    width = torch.maximum(a[..., 2], b[..., 2]) - torch.minimum(a[..., 0], b[..., 0])
    return width, torch.maximum(a[..., 3], b[..., 3]) - torch.minimum(a[..., 1], b[..., 1])


def iou(a: Tensor, b: Tensor) -> Tensor:
    overlap, union = _overlap_and_union(a, b)
    return overlap / union


def inside_share(a: Tensor, b: Tensor) -> Tensor:
    """How much of `a` lies in `b`."""
    return _overlap_and_union(a, b)[0] / (area(a) + EPS)


def covered(boxes: Tensor, regions: Boxes) -> Tensor:
    """[B, K]: the most of each box [B, K, 4] that lies in one of the regions."""
    return (inside_share(boxes[:, :, None], regions.xyxy[:, None]) * regions.valid[:, None]).amax(2)


def giou(a: Tensor, b: Tensor) -> Tensor:
    overlap, union = _overlap_and_union(a, b)
    width, height = _hull_sides(a, b)
    hull = width * height + EPS
    return overlap / union - (hull - union) / hull


def ciou(a: Tensor, b: Tensor) -> Tensor:
    """IoU less penalties for the distance between centres and for unlike aspect ratios."""
    plain = iou(a, b)
    width, height = _hull_sides(a, b)
    dx, dy = ((a[..., i] + a[..., i + 2] - b[..., i] - b[..., i + 2]) / 2 for i in (0, 1))
    slope_a, slope_b = (((x[..., 2] - x[..., 0]) / (x[..., 3] - x[..., 1] + EPS)).atan() for x in (a, b))
    aspect = (4 / math.pi**2) * (slope_a - slope_b).square()
    balance = (aspect / (aspect - plain + 1 + EPS)).detach()
    return plain - (dx.square() + dy.square()) / (width.square() + height.square() + EPS) - balance * aspect


def grid(maps: list[Tensor], strides: list[int]) -> tuple[Tensor, Tensor]:
    """The centres [L, 2] of the maps' cells in pixels, and each one's stride [L]."""
    points, steps = [], []
    for level, stride in zip(maps, strides, strict=True):
        ys, xs = ((torch.arange(side, device=level.device) + 0.5) * stride for side in level.shape[-2:])
        points.append(torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).flatten(0, 1))
        steps.append(torch.full_like(points[-1][:, 0], stride))
    return torch.cat(points), torch.cat(steps)


def from_distances(points: Tensor, distances: Tensor) -> Tensor:
    """Boxes from the distances [..., L, 4] to their left, top, right and bottom sides."""
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)


def to_distances(points: Tensor, boxes: Tensor) -> Tensor:
    return torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], -1)


def contains(boxes: Tensor, points: Tensor) -> Tensor:
    """[..., L]: whether each of the points [L, 2] is strictly inside each box."""
    x1, y1, x2, y2 = boxes[..., None].unbind(-2)
    x, y = points.unbind(-1)
    return (x > x1) & (x < x2) & (y > y1) & (y < y2)


def counted(view: View, points: Tensor) -> Tensor:
    """[B, L]: the locations on the picture and outside every ignored region."""
    ignored = (contains(view.ignored.xyxy, points) & view.ignored.valid[..., None]).any(1)
    return contains(view.extent, points) & ~ignored


def pick(values: Tensor, index: Tensor) -> Tensor:
    """values[b, index[b, k]], from [B, N, ...] and [B, K]."""
    return values[torch.arange(len(index), device=index.device)[:, None], index]

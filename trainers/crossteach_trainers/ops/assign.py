"""Which labelled box each location learns from."""

import torch
from torch import Tensor

from ..structures import Boxes, Dense, constant
from .boxes import area, ciou, contains, iou


def _around_centres(boxes: Tensor, half_sides: Tensor) -> Tensor:
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    return torch.cat([centres - half_sides, centres + half_sides], -1)


@torch.no_grad()
def by_size(dense: Dense, truth: Boxes, first_range: float, radius: float) -> tuple[Tensor, Tensor]:
    """FCOS's rule: the smallest box that holds a location and suits its level.

    Returns the box [B, L], and whether there is one [B, L].
    """
    x, y = dense.points.unbind(-1)
    x1, y1, x2, y2 = truth.xyxy[..., None].unbind(-2)
    reach = torch.maximum(torch.maximum(x - x1, x2 - x), torch.maximum(y - y1, y2 - y))
    finest, coarsest = dense.strides[0], dense.strides[-1]
    upper = first_range * dense.strides / finest
    suits = ((reach > upper / 2) | (dense.strides == finest)) & ((reach <= upper) | (dense.strides == coarsest))
    fits = contains(truth.xyxy, dense.points) & suits & truth.valid[..., None]
    if radius > 0:
        fits &= torch.maximum((x - (x1 + x2) / 2).abs(), (y - (y1 + y2) / 2).abs()) < radius * dense.strides
    smallest, index = torch.where(fits, area(truth.xyxy)[..., None], torch.inf).min(1)
    return index, smallest.isfinite()


@torch.no_grad()
def task_aligned(dense: Dense, truth: Boxes, per_box: int, min_side: float) -> tuple[Tensor, Tensor]:
    """YOLO's rule: each box takes the locations inside it that score highest on √p · CIoU⁶.

    A box narrower than `min_side` is widened for the purpose, so that it holds some location.
    Returns the box [B, L], and the score to learn [B, L], which is 0 on background.
    """
    widened = _around_centres(truth.xyxy, (truth.xyxy[..., 2:] - truth.xyxy[..., :2]).clamp(min=min_side) / 2)
    inside = contains(widened, dense.points) & truth.valid[..., None]
    overlap = ciou(truth.xyxy[:, :, None], dense.boxes[:, None]).clamp(min=0) * inside
    scores = dense.logits.sigmoid().transpose(1, 2).gather(1, truth.labels[..., None].expand_as(overlap))
    alignment = scores.sqrt() * overlap**6
    chosen = torch.zeros_like(inside).scatter_(2, alignment.topk(min(per_box, inside.shape[2])).indices, True) & inside

    # A location that several boxes chose goes to the box it overlaps most.
    index = torch.where(chosen.sum(1) > 1, overlap.max(1).indices, chosen.max(1).indices)
    owned = torch.zeros_like(inside).scatter_(1, index[:, None], chosen.any(1, keepdim=True))
    alignment = alignment * owned
    best_overlap = (overlap * owned).amax(2, keepdim=True)
    return index, (alignment * best_overlap / (alignment.amax(2, keepdim=True) + 1e-9)).amax(1)


@torch.no_grad()
def by_overlap(candidates: Tensor, truth: Boxes, least: float, rescue: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Faster R-CNN's rule: a candidate [B, K, 4] is positive for the box it overlaps most, from IoU `least`.

    With `rescue`, each box's best candidates are positive too. Returns the box, the IoU, and which are positive.
    """
    overlap = iou(truth.xyxy[:, :, None], candidates[:, None]) * truth.valid[..., None]
    best, index = overlap.max(1)
    positive = best >= least
    if rescue:
        positive |= ((overlap == overlap.amax(2, keepdim=True)) & (overlap > 0)).any(1)
    return index, best, positive


@torch.no_grad()
def by_anchor_shape(
    truth: Boxes, anchors: Tensor, stride: int, cells: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """YOLOv5's rule on one level: a box takes the anchors [A, 2] within 4× of its sides, in its 3 nearest cells.

    Returns, for K fixed candidates: the location (cell × A + anchor), the box, and whether it is a match, each [B, K].
    """
    height, width = cells
    extent = constant([width, height], anchors)
    centres = (truth.xyxy[..., :2] + truth.xyxy[..., 2:]) / (2 * stride)
    ratios = (truth.xyxy[..., 2:] - truth.xyxy[..., :2])[:, None] / anchors[:, None]
    fits = (torch.maximum(ratios, 1 / ratios).amax(-1) < 4) & truth.valid[:, None]  # [B, A, N]

    back, ahead = (((distance % 1 < 0.5) & (distance > 1)).unbind(-1) for distance in (centres, extent - centres))
    near = torch.stack([truth.valid, *back, *ahead], 1)  # [B, 5, N]: its own cell, then left, up, right and down
    shifts = constant([[0, 0], [-0.5, 0], [0, -0.5], [0.5, 0], [0, 0.5]], anchors)
    x, y = torch.minimum((centres[:, None] + shifts[:, None]).clamp(min=0), extent - 1).long().unbind(-1)
    location = ((y * width + x) * len(anchors))[:, :, None] + torch.arange(len(anchors), device=x.device)[:, None]
    box = torch.arange(truth.valid.shape[1], device=x.device).expand_as(location)
    return location.flatten(1), box.flatten(1), (near[:, :, None] & fits[:, None]).flatten(1)

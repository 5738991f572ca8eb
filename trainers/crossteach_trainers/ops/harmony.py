"""Harmonious Teacher's measure and its unsupervised loss."""

import math

import torch
from torch import Tensor

from ..structures import Dense, Term
from .boxes import iou, pick
from .losses import mean_over, one_class, varifocal


def harmony(teacher: Dense, beta: float) -> Tensor:
    """Eq. 7, [B, L]: h = p^β u^(1−β). Without an IoU branch, h = p."""
    p = teacher.logits.amax(-1).sigmoid()
    return p if teacher.iou_logits is None else p**beta * teacher.iou_logits.sigmoid() ** (1 - beta)


def harmony_weight(h: Tensor, printed_sign: bool = False) -> Tensor:
    """Eq. 9's weight. The release's sign favours harmonious locations, and the printed one the others."""
    return (1 - h).exp() if printed_sign else (h - 1).exp()


def top_locations(h: Tensor, on_picture: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """S: the best `share` of each image's own locations, at least one. Returns indices [B, K] and their mask."""
    best, index = torch.where(on_picture, h, -1).topk(math.ceil(share * h.shape[1]))
    wanted = (on_picture.sum(1, keepdim=True) * share).floor().clamp(min=1)
    return index, (torch.arange(index.shape[1], device=h.device) < wanted) & (best >= 0)


def unsupervised_harmonious_loss(student: Dense, index: Tensor, in_s: Tensor, labels: Tensor) -> Term:
    """Eq. 6: each box in S learns, as its score for `labels` [B, K], its best IoU with another box in S."""
    boxes, logits = pick(student.boxes.detach(), index), pick(student.logits, index)
    others = in_s[:, None, :] & ~torch.eye(index.shape[1], dtype=torch.bool, device=index.device)
    agreement = (iou(boxes[:, :, None], boxes[:, None]) * others).amax(2)
    losses = varifocal(logits, one_class(labels, agreement, logits.shape[-1])).mean(-1)
    return mean_over(losses, in_s & (agreement > 0))

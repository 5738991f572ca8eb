"""Element-wise losses on logits."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..structures import Term


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def varifocal(logits: Tensor, targets: Tensor, alpha: float = 0.75, gamma: float = 2.0) -> Tensor:
    """HT's Eq. 4: cross-entropy weighted by the target where it is positive, else by α p^γ."""
    return cross_entropy(logits, targets) * torch.where(targets > 0, targets, alpha * logits.sigmoid() ** gamma)


def quality_focal(logits: Tensor, targets: Tensor, eta: float = 2.0) -> Tensor:
    """HT's Eq. 8: cross-entropy against soft targets, weighted by |y − p|^η."""
    return cross_entropy(logits, targets) * (targets - logits.sigmoid()).abs() ** eta


def distribution_focal(logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy of [..., bins] against the two bins on either side of each distance [...]."""
    bins = torch.arange(logits.shape[-1], device=logits.device)
    shares = (1 - (distances.clamp(0, len(bins) - 1.01)[..., None] - bins).abs()).clamp(min=0)
    return -(shares * logits.log_softmax(-1)).sum(-1)


def one_class(labels: Tensor, values: Tensor, classes: int) -> Tensor:
    """[..., classes]: each value at its label, and zero elsewhere."""
    return values.new_zeros(*values.shape, classes).scatter_(-1, labels[..., None], values[..., None])


def mean_over(values: Tensor, mask: Tensor) -> Term:
    """The mean of the values under a mask, or under weights."""
    return Term((values * mask).sum(), mask.sum())

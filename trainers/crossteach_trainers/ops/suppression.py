"""Non-maximum suppression."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..structures import Boxes
from .boxes import pick

# Few calls spare a GPU the waits. Their cost is quadratic, so a CPU takes an image at a time.
MOST_IN_ONE_NMS = {"cuda": 16_384, "cpu": 0}


@cache
def _kernel() -> Any:
    """torchvision's, from its compiled library alone. Importing the package would add 1.5 s and 150 MB to `predict`."""
    package: Any = find_spec("torchvision")
    for library in Path(package.origin).parent.glob("_C*"):
        torch.ops.load_library(library)
    return torch.ops.torchvision.nms


def suppress(found: Boxes, iou_threshold: float, limit: int) -> Boxes:
    """Non-maximum suppression within each image and class, keeping the best `limit`, best first."""
    kept = _kept_of_one(found, iou_threshold) if torch.compiler.is_exporting() else _kept(found, iou_threshold)
    best, order = torch.where(kept, found.scores, -1).topk(min(limit, kept.shape[1]))
    return Boxes(pick(found.xyxy, order), pick(found.labels, order), best.clamp(min=0), best >= 0)


def _kept(found: Boxes, iou_threshold: float) -> Tensor:
    images, slots = found.valid.shape
    most = MOST_IN_ONE_NMS[found.valid.device.type] // slots
    together = max(count for count in range(1, max(most, 1) + 1) if images % count == 0)
    groups = found.labels * together + torch.arange(images, device=found.labels.device)[:, None] % together
    apart = (found.xyxy.double() + groups[..., None] * 2.0**16).view(-1, together * slots, 4)
    kept = torch.zeros_like(found.valid).view(-1, together * slots)
    for boxes, scores, valid, keep in zip(
        apart, found.scores.view_as(kept), found.valid.view_as(kept), kept, strict=True
    ):
        live = valid.nonzero()[:, 0]
        keep.index_fill_(0, live[_kernel()(boxes[live], scores[live].double(), iou_threshold)], True)
    return kept.view(images, slots)


def _kept_of_one(found: Boxes, iou_threshold: float) -> Tensor:
    """For an exported graph, which takes one image and has NMS in fp32 alone."""
    apart = found.xyxy[0] + found.labels[0, :, None] * (found.xyxy.max() + 1)
    chosen = torch.ops.torchvision.nms(apart, torch.where(found.valid, found.scores, 0)[0], iou_threshold)
    return found.valid & (torch.zeros_like(found.scores[0]).scatter(0, chosen, torch.ones_like(chosen).float()) > 0)

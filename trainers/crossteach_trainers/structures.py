"""The padded tensors that pass between data, detectors and methods.

Shapes: B images, N box slots, L locations, C classes. Boxes are x1, y1, x2, y2 in pixels.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

T = TypeVar("T")


def map_tensors(function: Callable[..., Tensor], first: T, *others: T) -> T:
    """Apply a function to the matching tensors of nested named tuples."""
    parts: Any = (first, *others)
    mapped: Any = None
    if isinstance(first, Tensor):
        mapped = function(*parts)
    elif first is not None:
        mapped = type(first)(*(map_tensors(function, *fields) for fields in zip(*parts, strict=True)))
    return mapped  # type: ignore[no-any-return]


def moved(tensors: T, device: torch.device) -> T:
    return map_tensors(lambda tensor: tensor.to(device, non_blocking=True), tensors)


def constant(values: Sequence[Any], like: Tensor) -> Tensor:
    """As `like.new_tensor`, which on a GPU would wait for all the work before it."""
    return torch.tensor(values, dtype=like.dtype).to(like.device, non_blocking=True)


def _slots(most: int) -> int:
    """Box tensors come in a few sizes only: powers of two, from 8."""
    return max(8, 1 << (most - 1).bit_length())


class Boxes(NamedTuple):
    """Labels, pseudo-labels or detections."""

    xyxy: Tensor  # [B, N, 4]
    labels: Tensor  # [B, N]
    scores: Tensor  # [B, N]
    valid: Tensor  # [B, N]

    @staticmethod
    def pad(xyxy: Sequence[NDArray[np.float32]], labels: Sequence[NDArray[np.int64]]) -> "Boxes":
        """Each image's labelled boxes, none dropped."""
        counts = [len(row) for row in labels]
        valid = np.arange(_slots(max(counts))) < np.array(counts)[:, None]
        corners, classes = np.zeros((*valid.shape, 4), np.float32), np.zeros(valid.shape, np.int64)
        corners[valid], classes[valid] = np.concatenate(xyxy), np.concatenate(labels)
        return Boxes(*map(torch.from_numpy, (corners, classes, valid.astype(np.float32), valid)))

    def where(self, keep: Tensor) -> "Boxes":
        return self._replace(valid=self.valid & keep)

    def joined(self, others: "Boxes") -> "Boxes":
        return map_tensors(lambda *parts: torch.cat(parts, 1), self, others)

    def trimmed(self) -> "Boxes":
        """The valid boxes in as few slots as hold them. This waits on the device once."""
        order = (~self.valid).argsort(dim=1, stable=True)[:, : _slots(int(self.valid.sum(1).max()))]
        images = torch.arange(len(order), device=order.device)[:, None]
        return Boxes(*(part[images, order] for part in self))


class View(NamedTuple):
    """A batch of images with what is known about them."""

    images: Tensor  # [B, 3, H, W], from 0 to 1
    extent: Tensor  # [B, 4]: the part that is picture and not padding
    boxes: Boxes
    ignored: Boxes  # regions that are neither object nor background
    seeds: Tensor  # [B]: for any random draw about an image inside a step


class Batch(NamedTuple):
    """One step's images. The two target views have the same geometry."""

    source: View
    target: View | None = None  # strong, for the student
    weak_target: View | None = None  # for the teacher

    def split(self, parts: int) -> list["Batch"]:
        """Every `parts`-th image, from each start."""
        return (
            [map_tensors(itemgetter(slice(start, None, parts)), self) for start in range(parts)]
            if parts > 1
            else [self]
        )


class Features(NamedTuple):
    """Maps at strides 8, 16, 32, …"""

    backbone: list[Tensor]
    neck: list[Tensor]


class Dense(NamedTuple):
    """A dense detector's output at every location, in fp32."""

    logits: Tensor  # [B, L, C]
    boxes: Tensor  # [B, L, 4]
    iou_logits: Tensor | None  # [B, L]; None if the class score is already IoU-aware
    points: Tensor  # [L, 2]
    strides: Tensor  # [L]


class Term(NamedTuple):
    """A loss term. It is worth `total / max(count, 1)`, each summed over all workers."""

    total: Tensor
    count: Tensor  # type: ignore[assignment]  # in place of the tuple's method


Terms = dict[str, Term]


def named(prefix: str, terms: Terms, weight: float = 1.0) -> Terms:
    """The terms under a prefix, each multiplied by `weight`."""
    return {f"{prefix}/{name}": Term(term.total * weight, term.count) for name, term in terms.items()}


class ScoreScale(NamedTuple):
    """What a detector's scores mean, as measured on source validation. The default is for one that finds nothing."""

    confident: float = 0.5  # the threshold with the best F1
    doubtful: float = 0.25  # the lowest threshold at which half of the detections are still right
    crowd: int = 32  # the most objects in one image

"""Training batches. Every draw depends on the seed, the step and the place in the global batch alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, default_collate

from ..config import Config, StrongConfig
from ..structures import Batch, View, map_tensors
from .dataset import Dataset
from .geometry import Size, draw_placement, render
from .strong import Distortion, distort, draw_distortion

T = TypeVar("T")
Drawn = tuple[View, Distortion]


class Purpose(IntEnum):
    """Keeps the random draws of one use of the data apart from those of the others."""

    BURN_IN = 0
    SOURCE = 1
    TARGET = 2
    STATISTICS = 3


@lru_cache(maxsize=8)
def _shuffled(count: int, *key: int) -> NDArray[np.int64]:
    return np.random.default_rng([0, *key]).permutation(count)


@dataclass(frozen=True)
class Stream:
    """An endless sequence of augmented images, shuffled anew each epoch."""

    data: Dataset
    config: Config
    canvas: Size
    purpose: Purpose
    strong: StrongConfig

    def draw(self, positions: Iterable[int]) -> Drawn:
        rows, placements, distortions, seeds = [], [], [], []
        for position in positions:
            epoch, place = divmod(position, len(self.data))
            rows.append(self.data[int(_shuffled(len(self.data), self.config.seed, self.purpose, epoch)[place])])
            random = np.random.default_rng([1, self.config.seed, self.purpose, position])
            placements.append(draw_placement(rows[-1], self.canvas, self.config.data, random))
            distortions.append(draw_distortion(self.strong, self.canvas, random))
            seeds.append(int(random.integers(2**32)))
        return render(rows, placements, self.canvas)._replace(seeds=torch.tensor(seeds)), default_collate(distortions)


@dataclass(frozen=True)
class Steps:
    """One worker's share of each step's batch."""

    source: Stream
    target: Stream | None
    rank: int = 0
    workers: int = 1

    def __getitem__(self, step: int) -> list[Drawn]:
        size = self.source.config.data.batch
        positions = range(step * size + self.rank, (step + 1) * size, self.workers)
        return [stream.draw(positions) for stream in (self.source, self.target) if stream is not None]

    def batches(self, steps: range, device: torch.device, processes: int = 0) -> Iterator[Batch]:
        for source, *target in load(self, steps, device, processes):
            labelled = self._labelled(source[0], source[1], device)
            if target:
                weak, distortion = on_device(target[0][0], device), move(target[0][1], device)
                yield Batch(labelled, weak._replace(images=distort(weak.images, distortion)), weak)
            else:
                yield Batch(labelled)

    def _labelled(self, view: View, distortion: Distortion, device: torch.device) -> View:
        weak, wanted = on_device(view, device), self.source.config.data.source_view
        if wanted == "weak":
            return weak
        strong = weak._replace(images=distort(weak.images, move(distortion, device)))
        return strong if wanted == "strong" else map_tensors(lambda *parts: torch.cat(parts), weak, strong)


def load(items: Any, keys: Iterable[Any], device: torch.device, processes: int) -> Iterator[Any]:
    """`items[key]` for each key, made ahead of time if there are processes to do it."""
    pinned = device.type == "cuda"
    # The loader's own generator keeps it from drawing on torch's global one.
    yield from DataLoader(
        items, None, sampler=keys, num_workers=processes, pin_memory=pinned, generator=torch.Generator()
    )


def move(tensors: T, device: torch.device) -> T:
    return map_tensors(lambda tensor: tensor.to(device, non_blocking=True), tensors)


def on_device(view: View, device: torch.device) -> View:
    """A rendered view as detectors take it."""
    view = move(view, device)
    return view._replace(images=view.images.float().div_(255))

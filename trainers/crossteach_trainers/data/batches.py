"""Training batches. Every draw depends on the seed, the step and the place in the global batch alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from ..config import Config, StrongConfig
from ..structures import Batch, View, map_tensors
from .dataset import Dataset
from .geometry import Size, draw_placement, render
from .strong import distort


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
    antialias: bool = True  # a detector trains on images that are resized as they will be when it detects

    def weak(self, positions: Iterable[int]) -> View:
        rows, placements, seeds = [], [], []
        for position in positions:
            epoch, place = divmod(position, len(self.data))
            rows.append(self.data[int(_shuffled(len(self.data), self.config.seed, self.purpose, epoch)[place])])
            random = np.random.default_rng([1, self.config.seed, self.purpose, position])
            placements.append(draw_placement(rows[-1], self.canvas, self.config.data, random))
            seeds.append(int(random.integers(2**32)))
        return render(rows, placements, self.canvas, self.antialias)._replace(seeds=torch.tensor(seeds))

    def distorted(self, weak: View) -> View:
        pairs = zip(weak.images.permute(0, 2, 3, 1).numpy(), weak.seeds.tolist(), strict=True)
        pixels = np.stack([distort(image, self.strong, np.random.default_rng(seed)) for image, seed in pairs])
        return weak._replace(images=torch.from_numpy(pixels).permute(0, 3, 1, 2))


@dataclass(frozen=True)
class Steps:
    """One worker's share of each step's batch."""

    source: Stream
    target: Stream | None
    rank: int = 0
    workers: int = 1

    def __getitem__(self, step: int) -> Batch:
        data = self.source.config.data
        positions = range(step * data.batch + self.rank, (step + 1) * data.batch, self.workers)
        source = weak = self.source.weak(positions)
        if data.source_view != "weak":
            source = self.source.distorted(weak)
        if data.source_view == "both":
            source = map_tensors(lambda *parts: torch.cat(parts), weak, source)
        if self.target is None:
            return Batch(source)
        target = self.target.weak(positions)
        return Batch(source, self.target.distorted(target), target)

    def batches(self, steps: range, device: torch.device, processes: int = 0) -> Iterator[Batch]:
        """Made ahead of time, if there are processes to do it."""
        items: Any = self
        # The loader's own generator keeps it from drawing on torch's global one.
        for batch in DataLoader(
            items, None, sampler=steps, num_workers=processes, pin_memory=processes > 0, generator=torch.Generator()
        ):
            yield Batch(*(view and on_device(view, device) for view in batch))


def on_device(view: View, device: torch.device) -> View:
    """A rendered view as detectors take it."""
    view = map_tensors(lambda tensor: tensor.to(device, non_blocking=True), view)
    # NumPy's cast is ten times as fast as torch's.
    images = torch.from_numpy(view.images.numpy().astype(np.float32)) if view.images.is_cpu else view.images.float()
    return view._replace(images=images.div_(255))

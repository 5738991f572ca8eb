"""Training batches. Every draw depends on the seed, the step and the place in the global batch alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from ..config import Config, StrongConfig
from ..structures import Batch, View, map_tensors, moved
from .dataset import Dataset
from .geometry import Size, draw_placement, render
from .strong import Changes, distort, draw_changes
from .turning import turned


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
    turn: int = 0

    def weak(self, positions: Iterable[int]) -> View:
        rows, placements, seeds = [], [], []
        for position in positions:
            epoch, place = divmod(position, len(self.data))
            index = int(_shuffled(len(self.data), self.config.seed, self.purpose, epoch)[place])
            rows.append(turned(self.data[index], self.turn))
            random = np.random.default_rng([1, self.config.seed, self.purpose, position])
            placements.append(draw_placement(rows[-1], self.canvas, self.config.data, random))
            seeds.append(int(random.integers(2**32)))
        return render(rows, placements, self.canvas, self.antialias)._replace(seeds=torch.tensor(seeds))

    def drawn(self, positions: Iterable[int]) -> "Drawn":
        weak = self.weak(positions)
        return Drawn(weak, draw_changes(weak.seeds.tolist(), self.canvas, self.strong))


class Drawn(NamedTuple):
    """The strong view is made on the device, or a GPU would wait for its loaders."""

    weak: View
    changes: Changes

    def strong(self) -> View:
        return self.weak._replace(images=distort(self.weak.images, self.changes))


@dataclass(frozen=True)
class Steps:
    """One worker's share of each step's batch."""

    source: Stream
    target: Stream | None
    rank: int = 0
    workers: int = 1
    inverted: bool = False  # whether the weak target view, which is the teacher's, is a negative

    def __getitem__(self, step: int) -> list[Drawn]:
        size = self.source.config.data.batch
        positions = range(step * size + self.rank, (step + 1) * size, self.workers)
        return [stream.drawn(positions) for stream in (self.source, self.target) if stream]

    def _views(self, source: Drawn, target: Drawn | None = None) -> list[View]:
        wanted = self.source.config.data.source_view
        view = source.weak if wanted == "weak" else source.strong()
        if wanted == "both":
            view = map_tensors(lambda *parts: torch.cat(parts), source.weak, view)
        if target is None:
            return [view]
        weak = target.weak._replace(images=255 - target.weak.images) if self.inverted else target.weak
        return [view, target.strong(), weak]

    def batches(self, steps: range, device: torch.device, processes: int = 0) -> Iterator[Batch]:
        """Made ahead of time, if there are processes to do it."""
        items: Any = self
        # The loader's own generator keeps it from drawing on torch's global one.
        for drawn in DataLoader(
            items, None, sampler=steps, num_workers=processes, pin_memory=processes > 0, generator=torch.Generator()
        ):
            views = self._views(*(moved(each, device) for each in drawn))
            yield Batch(*(on_device(view, device) for view in views))


def on_device(view: View, device: torch.device) -> View:
    """A rendered view as detectors take it."""
    view = moved(view, device)
    # NumPy's cast is ten times as fast as torch's.
    images = torch.from_numpy(view.images.numpy().astype(np.float32)) if view.images.is_cpu else view.images.float()
    return view._replace(images=images.div_(255))

"""Detections for every image of a dataset, in the original images' pixels."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..data.batches import load, on_device
from ..data.dataset import Dataset
from ..data.geometry import Size, canvas_around, fit, render
from ..data.shards import Row
from ..detectors.base import Detector
from ..engine import collectives
from ..engine.runtime import Runtime
from ..structures import View

MIN_SCORE = 0.001
MOST_BOXES = 300  # in one image
BATCH_PIXELS = {"cpu": 8 * 256 * 256, "cuda": 32 * 640 * 640}


class Found(NamedTuple):
    """One image's detections, best first."""

    xyxy: NDArray[np.float32]
    labels: NDArray[np.int64]
    scores: NDArray[np.float32]


class Rows(list[Row]):
    """Images that are in memory, and not in shards."""

    def sizes(self) -> NDArray[np.int64]:
        return np.array([(row.width, row.height) for row in self], np.int64)


@dataclass(frozen=True)
class _Renderer:
    data: Dataset | Rows
    size: int
    short_side: int | None

    def __getitem__(self, key: tuple[Size, list[int]]) -> View:
        rows = [self.data[index] for index in key[1]]
        return render(rows, [fit(row.width, row.height, self.size, self.short_side) for row in rows], key[0])


@torch.no_grad()
def detect_all(
    detector: Detector, data: Dataset | Rows, runtime: Runtime, min_score: float = MIN_SCORE, limit: int = MOST_BOXES
) -> list[Found]:
    """Workers share the images, each image once, and all of them get the whole list."""
    size, short_side, sizes = detector.spec.size, detector.spec.short_side, data.sizes()
    # Images share a batch only if they need the same canvas, so that none's result depends on the others.
    by_canvas = defaultdict(list)
    for index, (width, height) in enumerate(sizes.tolist()):
        by_canvas[canvas_around(*fit(width, height, size, short_side)[:2])].append(index)
    count = max(1, BATCH_PIXELS[runtime.device.type] // size**2)
    batches = [(canvas, all[i : i + count]) for canvas, all in by_canvas.items() for i in range(0, len(all), count)]
    mine = batches[collectives.rank() :: collectives.workers()]

    found = {}
    with runtime.autocast():  # held throughout, so that the weights are cast once
        for (_, indices), view in zip(
            mine, load(_Renderer(data, size, short_side), mine, runtime.device, runtime.loaders), strict=True
        ):
            scales = np.tile(sizes[indices] / view.extent[:, 2:].numpy(), 2).astype(np.float32)
            view = on_device(view, runtime.device)
            boxes = detector.detect(detector.features(view.images), view.extent, min_score, limit)
            xyxy, labels, scores, valid = (part.cpu().numpy() for part in boxes)
            for i, index in enumerate(indices):
                found[index] = Found(xyxy[i, valid[i]] * scales[i], labels[i, valid[i]], scores[i, valid[i]])
    merged = {index: boxes for part in collectives.gather(found) for index, boxes in part.items()}
    return [merged[index] for index in range(len(sizes))]

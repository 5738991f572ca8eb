"""Detections for every image of a dataset, in the original images' pixels."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..data.batches import on_device
from ..data.dataset import Dataset
from ..data.geometry import Size, canvas_around, fit, render
from ..data.shards import Row
from ..data.turning import turned, turned_boxes, turned_size
from ..detectors.base import Detector
from ..engine import collectives
from ..engine.runtime import Runtime
from ..structures import View

MIN_SCORE = 0.001
MOST_BOXES = 300  # in one image
BATCH_PIXELS = {"cpu": 8 * 256 * 256, "cuda": 32 * 640 * 640}
PROBED_IMAGES = 200


class Found(NamedTuple):
    """One image's detections, best first."""

    xyxy: NDArray[np.float32]
    labels: NDArray[np.int64]
    scores: NDArray[np.float32]


class Rows(list[Row]):
    """Images that are in memory, and not in shards."""

    def sizes(self) -> NDArray[np.int64]:
        return np.array([(row.width, row.height) for row in self], np.int64)

    def labels(self, index: int) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.bool_]]:
        return self[index][5:]


def sample(data: Dataset, most: int = PROBED_IMAGES) -> Rows:
    return Rows(data[index] for index in data.spread(most))


def detect_all(
    detector: Detector,
    data: Dataset | Rows,
    runtime: Runtime,
    min_score: float = MIN_SCORE,
    limit: int = MOST_BOXES,
    zoom: float = 1.0,
) -> list[Found]:
    """Workers share the images, each image once, and all of them get the whole list."""
    spec = detector.spec
    sizes = np.array([turned_size(width, height, spec.turn) for width, height in data.sizes().tolist()])
    size, short_side = spec.sides(zoom)
    # Images share a batch only if they need the same canvas, so that none's result depends on the others.
    by_canvas = defaultdict(list)
    for index, (width, height) in enumerate(sizes.tolist()):
        by_canvas[canvas_around(*fit(width, height, size, short_side)[:2])].append(index)
    count = max(1, BATCH_PIXELS[runtime.device.type] // size**2)
    batches = [(canvas, all[i : i + count]) for canvas, all in by_canvas.items() for i in range(0, len(all), count)]
    mine = batches[collectives.rank() :: collectives.workers()]

    detector = detector.for_inference()

    def rendered(key: tuple[Size, list[int]]) -> View:
        canvas, rows = key[0], [turned(data[index], spec.turn, None if spec.letterbox else size) for index in key[1]]
        places = [fit(row.width, row.height, size, short_side) for row in rows]
        if spec.letterbox:
            places = [at._replace(left=(canvas[0] - at.width) // 2, top=(canvas[1] - at.height) // 2) for at in places]
        return render(rows, places, canvas, antialias=not spec.letterbox, grey=spec.letterbox)

    @torch.no_grad()
    def detect(keys: list[tuple[Size, list[int]]]) -> dict[int, Found]:
        found = {}
        with runtime.autocast():  # held throughout, so that the weights are cast once
            for (_, indices), view in zip(keys, runtime.ahead(rendered, keys), strict=True):
                corners, ends = view.extent[:, :2].numpy(), view.extent[:, 2:].numpy()
                shifts, scales = np.tile(corners, 2), np.tile(sizes[indices] / (ends - corners), 2).astype(np.float32)
                view = on_device(view, runtime.device)
                boxes = detector.detect(detector.features(view.images), view.extent, min_score, limit)
                xyxy, labels, scores, valid = (part.cpu().numpy() for part in boxes)
                for i, index in enumerate(indices):
                    kept = i, valid[i]
                    upright, (width, height) = (xyxy[kept] - shifts[i]) * scales[i], sizes[index].tolist()
                    original = turned_boxes(torch.from_numpy(upright), width, height, -spec.turn).numpy()
                    found[index] = Found(original, labels[kept], scores[kept])
        return found

    found = {index: boxes for part in runtime.side_by_side(detect, mine) for index, boxes in part.items()}
    merged = {index: boxes for part in collectives.gather(found) for index, boxes in part.items()}
    return [merged[index] for index in range(len(sizes))]

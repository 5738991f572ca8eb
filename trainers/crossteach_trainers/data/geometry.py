"""The weak view: an image zoomed, flipped and placed on a canvas, with its boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from ..config import DataConfig
from ..ops.warp import MIN_VISIBLE
from ..structures import Boxes, View
from .dataset import Dataset
from .images import Pixels, mean_colour, open_image, to_rgb
from .shards import Row

STRIDE = 32  # a canvas's sides are multiples of this
LETTERBOX_GREY = 114

Size = tuple[int, int]  # width, height


class Placement(NamedTuple):
    """The size that an image is scaled to, and where its corner lies on the canvas."""

    width: int
    height: int
    left: int = 0
    top: int = 0
    flip: bool = False


def fit(width: int, height: int, size: int, short_side: int | None, zoom: float = 1.0) -> Placement:
    """Scaled so that its longer side is `size`. With a `short_side` to reach, `size` only caps the longer."""
    scale = size / max(width, height)
    scale = zoom * scale if short_side is None else min(scale, zoom * short_side / min(width, height))
    return Placement(max(1, round(width * scale)), max(1, round(height * scale)))


def canvas_around(width: float, height: float) -> Size:
    return int(np.ceil(width / STRIDE)) * STRIDE, int(np.ceil(height / STRIDE)) * STRIDE


def training_canvas(sizes: NDArray[np.int64], config: DataConfig) -> Size:
    """A canvas that holds most images whole, so that wide images do not train on padding."""
    fitted = [fit(width, height, config.size, config.short_side)[:2] for width, height in sizes.tolist()]
    return canvas_around(*np.percentile(fitted, 75, axis=0).clip(2 * STRIDE, config.crop))


def box_sides(data: Dataset, config: DataConfig, most_images: int = 2000) -> NDArray[np.float32]:
    """[boxes, 2]: widths and heights at training size, from images all through the data."""
    sizes, sides = data.sizes().tolist(), []
    for index in range(0, len(data), -(-len(data) // most_images)):
        boxes, _, ignored = data.labels(index)
        width, height = sizes[index]
        sides.append(
            (boxes[:, 2:] - boxes[:, :2])[~ignored] * (fit(width, height, config.size, config.short_side).width / width)
        )
    return np.concatenate(sides)


def draw_placement(row: Row, canvas: Size, config: DataConfig, random: np.random.Generator) -> Placement:
    zoom = np.exp(random.uniform(*np.log(sorted(config.zoom))))
    width, height, *_ = fit(row.width, row.height, config.size, config.short_side, zoom)
    left, top = (round(random.random() * slack) for slack in (canvas[0] - width, canvas[1] - height))
    return Placement(width, height, left, top, bool(random.random() < config.flip))


def render(
    rows: Sequence[Row], placements: Sequence[Placement], canvas: Size, antialias: bool = True, grey: bool = False
) -> View:
    """The rows as one view, padded with Ultralytics' grey or their own mean colours. Its images are still 8-bit."""
    pixels = np.empty((len(rows), canvas[1], canvas[0], 3), np.uint8)
    extents, boxes, labels, regions = [], [], [], []
    for out, row, placement in zip(pixels, rows, placements, strict=True):
        extents.append(_paint(out, row.image, placement, antialias, grey))
        xyxy, visible = _move_boxes(row, placement, canvas)
        counted = ~row.ignored & (visible >= MIN_VISIBLE)
        boxes.append(xyxy[counted])
        labels.append(row.labels[counted])
        regions.append(xyxy[~counted & (visible > 0)])
    return View(
        images=torch.from_numpy(pixels).permute(0, 3, 1, 2),
        extent=torch.tensor(extents, dtype=torch.float32),
        boxes=Boxes.pad(boxes, labels),
        ignored=Boxes.pad(regions, [np.zeros(len(region), np.int64) for region in regions]),
        seeds=torch.zeros(len(rows), dtype=torch.int64),
    )


def _paint(out: Pixels, encoded: bytes, at: Placement, antialias: bool, grey: bool) -> tuple[int, int, int, int]:
    image = to_rgb(open_image(encoded), max(at.width, at.height) if antialias else None)
    whole = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
    whole = F.interpolate(whole, (at.height, at.width), mode="bilinear", antialias=antialias)
    picture = (whole.flip(3) if at.flip else whole)[0].permute(1, 2, 0).numpy()
    x1, y1 = max(at.left, 0), max(at.top, 0)
    x2, y2 = min(at.left + at.width, out.shape[1]), min(at.top + at.height, out.shape[0])
    picture = picture[y1 - at.top : y2 - at.top, x1 - at.left : x2 - at.left]
    if picture.shape != out.shape:
        # A fixed grey around a dark or foggy picture would dominate its BatchNorm statistics.
        out[:] = LETTERBOX_GREY if grey else np.tile(mean_colour(picture).astype(np.uint8), (out.shape[1], 1))
    out[y1:y2, x1:x2] = picture
    return x1, y1, x2, y2


def _move_boxes(row: Row, at: Placement, canvas: Size) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The boxes on the canvas, and the share of each that shows."""
    xyxy = row.boxes * np.array([at.width / row.width, at.height / row.height] * 2, np.float32)
    if at.flip:
        xyxy[:, [0, 2]] = at.width - xyxy[:, [2, 0]]
    xyxy += np.array([at.left, at.top] * 2, np.float32)
    clipped = xyxy.clip(0, np.array(canvas * 2, np.float32))
    area, whole = ((box[:, 2:] - box[:, :2]).prod(1) for box in (clipped, xyxy))
    return clipped, area / np.maximum(whole, 1e-9)

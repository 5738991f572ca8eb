"""Quarter turns of images and their boxes. A turn is in degrees clockwise."""

import torch
from torch import Tensor

from .images import open_image, to_rgb
from .pictures import showing
from .shards import Row

TURNS = (0, 90, 180, 270)


def turned_size(width: int, height: int, turn: int) -> tuple[int, int]:
    return (height, width) if turn % 180 else (width, height)


def turned_boxes(xyxy: Tensor, width: int, height: int, turn: int) -> Tensor:
    """`width` and `height` are the image's before the turn. A negative one undoes it."""
    for _ in range(turn // 90 % 4):
        x1, y1, x2, y2 = xyxy.unbind(-1)
        xyxy, width, height = torch.stack([height - y2, x1, height - y1, x2], -1), height, width
    return xyxy


def turned(row: Row, turn: int, longer_side: int | None = None) -> Row:
    """Its picture may come out smaller, but not below `longer_side`."""
    if not turn:
        return row
    picture = to_rgb(open_image(row.image), longer_side).rotate(-turn, expand=True)
    boxes = turned_boxes(torch.tensor(row.boxes), row.width, row.height, turn).numpy()
    width, height = turned_size(row.width, row.height, turn)
    return showing(row, picture)._replace(width=width, height=height, boxes=boxes)

"""Pictures of images with their boxes."""

import base64
import colorsys
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from crossteach_trainers.data.images import open_image, to_rgb
from crossteach_trainers.data.shards import Row
from crossteach_trainers.files import atomic

TILE, CAPTION, GAP = 320, 20, 6
IGNORED = (150, 150, 150)
Mark = tuple[Sequence[float], int | None, str]  # corners in the original's pixels, the class (None: ignored), a text


def colour(label: int | None) -> tuple[int, ...]:
    if label is None:
        return IGNORED
    return tuple(
        int(255 * part) for part in colorsys.hsv_to_rgb(0.15 + label * 0.618, 0.75, 1)
    )  # far from its neighbours


def _printable(text: str) -> str:
    return " ".join(text.split())


def marks_of(detections: Iterable[tuple[Sequence[float], int, float]], classes: Sequence[str]) -> list[Mark]:
    """Detections come best first, and the best is to be drawn on top."""
    return [(box, label, f"{classes[label]} {score:.2f}") for box, label, score in reversed([*detections])]


def draw_marks(picture: Image.Image, marks: Iterable[Mark], scale: float, text_size: int = 12) -> None:
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(text_size)
    for corners, label, text in marks:
        x1, y1, x2, y2 = (value * scale for value in corners)
        draw.rectangle((x1, y1, x2, y2), outline=colour(label), width=text_size // 6)
        at, text = (x1 + 2, max(y1 - text_size - 2, 0)), _printable(text)[:30]
        left, _, right, _ = draw.textbbox(at, text, font)
        draw.rectangle((left - 2, at[1], right + 2, at[1] + text_size + 2), colour(label))
        draw.text(at, text, "black", font)


def _small(row: Row) -> Image.Image:
    scale = TILE / max(row.width, row.height)
    return to_rgb(open_image(row.image), TILE).resize(
        (max(1, round(row.width * scale)), max(1, round(row.height * scale)))
    )


def thumbnail(row: Row) -> dict[str, Any]:
    """A small copy that a page can hold, with the original's name and size."""
    _small(row).save(encoded := io.BytesIO(), "JPEG", quality=85)
    image = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
    return {"name": row.name, "width": row.width, "height": row.height, "image": image}


def tile(row: Row, marks: Iterable[Mark], caption: str) -> Image.Image:
    """The image under a caption, in a square."""
    draw_marks(picture := _small(row), marks, TILE / max(row.width, row.height))
    canvas = Image.new("RGB", (TILE, picture.height + CAPTION), "white")
    canvas.paste(picture, (0, CAPTION))
    ImageDraw.Draw(canvas).text((2, 3), _printable(caption)[-50:], "black", ImageFont.load_default(12))
    return canvas


def save_sheet(path: Path, tiles: Sequence[Image.Image], columns: int) -> None:
    rows = [tiles[i : i + columns] for i in range(0, len(tiles), columns)]
    heights = [max(each.height for each in row) + GAP for row in rows]
    sheet = Image.new("RGB", (len(rows[0]) * (TILE + GAP) + GAP, sum(heights) + GAP), "white")
    for i, row in enumerate(rows):
        for j, each in enumerate(row):
            sheet.paste(each, (GAP + j * (TILE + GAP), GAP + sum(heights[:i])))
    with atomic(path) as scratch:
        sheet.save(scratch, "JPEG", quality=90, subsampling=0)

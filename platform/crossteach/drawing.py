"""Pictures of images with their boxes."""

import colorsys
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from crossteach_trainers.data.images import open_image, to_rgb
from crossteach_trainers.data.shards import Row
from crossteach_trainers.files import atomic

TILE, CAPTION, GAP = 320, 20, 6
IGNORED = (150, 150, 150)
Mark = tuple[Sequence[float], int | None, str]  # corners in the original's pixels, the class (None: ignored), a text


def _colour(label: int | None) -> tuple[int, ...]:
    if label is None:
        return IGNORED
    return tuple(
        int(255 * part) for part in colorsys.hsv_to_rgb(0.15 + label * 0.618, 0.75, 1)
    )  # far from its neighbours


def _printable(text: str) -> str:
    return " ".join(text.split())


def tile(row: Row, marks: Iterable[Mark], caption: str) -> Image.Image:
    """The image under a caption, in a square."""
    scale, font = TILE / max(row.width, row.height), ImageFont.load_default(12)
    size = max(1, round(row.width * scale)), max(1, round(row.height * scale))
    canvas = Image.new("RGB", (TILE, size[1] + CAPTION), "white")
    canvas.paste(to_rgb(open_image(row.image), TILE).resize(size), (0, CAPTION))
    draw = ImageDraw.Draw(canvas)
    draw.text((2, 3), _printable(caption)[-50:], "black", font)
    for corners, label, text in marks:
        x1, y1, x2, y2 = (value * scale + CAPTION * (i % 2) for i, value in enumerate(corners))
        draw.rectangle((x1, y1, x2, y2), outline=_colour(label), width=2)
        at, text = (x1 + 2, max(y1 - 14, CAPTION)), _printable(text)[:30]
        left, _, right, _ = draw.textbbox(at, text, font)
        draw.rectangle((left - 2, at[1], right + 2, at[1] + 14), _colour(label))
        draw.text(at, text, "black", font)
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

"""Altered copies of images, held in memory."""

import io

from PIL import Image

from .images import open_image, to_rgb
from .shards import Row


def picture_of(row: Row, size: int) -> Image.Image:
    picture = to_rgb(open_image(row.image), size)
    picture.thumbnail((size, size))
    return picture


def showing(row: Row, picture: Image.Image) -> Row:
    """Its boxes and its stated size stay, so the picture may have any size."""
    picture.save(encoded := io.BytesIO(), "PPM")
    return row._replace(image=encoded.getvalue())

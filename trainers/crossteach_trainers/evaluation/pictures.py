"""Altered copies of a few images, held in memory for a detector to be tried on."""

import io

from PIL import Image

from ..data.dataset import Dataset
from ..data.images import open_image, to_rgb
from ..data.shards import Row
from .inference import Rows

PROBED_IMAGES = 200


def sample(data: Dataset, most: int = PROBED_IMAGES) -> Rows:
    return Rows(data[index] for index in data.spread(most))


def picture_of(row: Row, size: int) -> Image.Image:
    picture = to_rgb(open_image(row.image), size)
    picture.thumbnail((size, size))
    return picture


def showing(row: Row, picture: Image.Image) -> Row:
    """Its boxes and its stated size stay, so the picture may have any size."""
    picture.save(encoded := io.BytesIO(), "PPM")
    return row._replace(image=encoded.getvalue())

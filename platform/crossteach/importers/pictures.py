"""Opening a user's image file, within limits."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from crossteach_trainers.data.images import open_image, to_rgb
from crossteach_trainers.errors import UserError

from ..reading import MB, read_bytes

MOST_PIXELS = 150_000_000
MOST_IMAGE_BYTES = 512 * MB
_JPEG_MARKER, _JPEG_END = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]"), b"\xff\xd9"

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # the limit above takes its place


class BrokenImage(UserError):
    """An image that is missing, cannot be decoded, or is past a limit."""


@contextmanager
def checked_image(path: str) -> Iterator[tuple[bytes, Image.Image]]:
    """The file's bytes and its undecoded image. A failure to decode it inside the block names the file."""
    try:
        encoded = read_bytes(path, MOST_IMAGE_BYTES)
        image = open_image(encoded)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        yield encoded, image
    except UserError as error:
        raise BrokenImage(str(error)) from error
    except Image.DecompressionBombError as error:
        raise BrokenImage(f"{path} is over the limit of {MOST_PIXELS:,} pixels. Tile it.") from error
    except UnidentifiedImageError as error:
        raise BrokenImage(
            f"{path} is empty, damaged, or not a JPEG, PNG, WebP, TIFF, BMP, GIF, PPM or AVIF."
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise BrokenImage(f"{path} cannot be decoded: {error}.") from error


def check_decodes(encoded: bytes, image: Image.Image) -> None:
    """Raise what training would raise on this newly opened image, for as little decoding as the format allows."""
    if isinstance(image, JpegImageFile) and image.fp is not None:
        # A decoder fails only on its tables, a stray marker or an early end. Without those two, the header decides.
        scan = image.fp.tell()
        if (marker := _JPEG_MARKER.search(encoded, scan)) and marker[0] == _JPEG_END:
            image = open_image(encoded[:scan] + _JPEG_END)
    image.draft("L", (1, 1))
    image.load()


def shrunk(image: Image.Image, longer_side: int) -> bytes:
    """An upright copy no larger than this, as a JPEG that keeps full colour resolution."""
    picture, out = to_rgb(image, longer_side), io.BytesIO()
    picture.thumbnail((longer_side, longer_side), Image.Resampling.BICUBIC)
    picture.save(out, "JPEG", quality=95, subsampling=0)
    return out.getvalue()

"""The one place where an image file's bytes become pixels."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

Pixels = NDArray[np.uint8]  # [H, W, 3]
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
COLOUR_STRIDE = 8  # between the pixels that give an image's mean colour
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
# Ultralytics replaces `Image.open` with a version that tries to install plugins.
_open = Image.open


def open_image(encoded: bytes) -> Image.Image:
    """Read the header only."""
    return _open(io.BytesIO(encoded), formats=FORMATS)


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height as a viewer shows them."""
    sideways = image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
    return (image.height, image.width) if sideways else image.size


def to_rgb(image: Image.Image, longer_side: float | None = None) -> Image.Image:
    """Decode to upright 8-bit RGB. A JPEG may come out smaller, but not below `longer_side`."""
    if longer_side is not None:
        scale = longer_side / max(image.size)
        image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    return image if image.mode == "RGB" else image.convert("RGBA" if image.mode == "P" else image.mode).convert("RGB")


def mean_colour(pixels: Pixels) -> NDArray[np.float64]:
    sample = pixels[::COLOUR_STRIDE, ::COLOUR_STRIDE].reshape(-1, 3)
    return np.asarray(np.ones(len(sample)) @ sample / len(sample))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    # Cameras store 10, 12 or 14 bits in 16, so a fixed shift would leave their pictures black.
    values = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
    top = float(values.max())
    if image.mode == "F" and top <= 1:
        full = 1
    else:
        full = next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if top < 2**bits), int(top))
    return Image.fromarray((values * (255 / full)).round().astype(np.uint8))

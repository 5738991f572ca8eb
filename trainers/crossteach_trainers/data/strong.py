"""The strong view: colour, blur and erasing. It leaves every object where it is."""

import math

import numpy as np
import torch
from PIL import Image

from ..config import StrongConfig
from ..ops.style import YIQ
from .images import Pixels, mean_colour

_TO_YIQ = np.array(YIQ)
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


def distort(pixels: Pixels, config: StrongConfig, random: np.random.Generator) -> Pixels:
    """A copy, with each change made at its chance."""
    pixels = _recoloured(pixels, config, random)
    if random.random() < config.blur:
        pixels = _blurred(pixels, random.uniform(0.1, config.blur_sigma))
    # A fill unlike the image would give the student other BatchNorm statistics than the teacher has.
    fill, canvas = mean_colour(pixels).round().astype(np.uint8), np.array(pixels.shape[1::-1])
    for chance in config.erase:
        if random.random() < chance:
            area, aspect = random.uniform(0.02, config.erase_area) * canvas.prod(), math.exp(random.uniform(-1.2, 1.2))
            width, height = sides = np.minimum(np.sqrt([area * aspect, area / aspect]), canvas).round().astype(int)
            x, y = (random.random(2) * (canvas - sides)).round().astype(int)
            pixels[y : y + height, x : x + width] = np.tile(fill, (width, 1))
    return pixels


def _recoloured(pixels: Pixels, config: StrongConfig, random: np.random.Generator) -> Pixels:
    """Brightness, contrast, saturation, hue and grey, as one matrix."""
    brightness, contrast, saturation, turn = 1.0, 1.0, 1.0, 0.0
    if random.random() < config.jitter:
        brightness, contrast, saturation = 1 + config.jitter_strength * random.uniform(-1, 1, 3)
        turn = math.tau * config.hue * random.uniform(-1, 1)
    if random.random() < config.grey:
        saturation = 0.0
    cos, sin = saturation * math.cos(turn), saturation * math.sin(turn)
    colour = brightness * contrast * _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YIQ
    lift = brightness * (1 - contrast) * _TO_YIQ[0] @ mean_colour(pixels)
    return np.array(Image.fromarray(pixels).convert("RGB", tuple(np.c_[colour, [lift] * 3].flat)))


def _blurred(pixels: Pixels, sigma: float) -> Pixels:
    """As sums of shifted copies, which on three channels is several times as fast as a convolution."""
    radius = round(2.5 * sigma)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    first, *others = (kernel / kernel.sum()).tolist()
    values = torch.from_numpy(np.pad(pixels, [(radius, radius)] * 2 + [(0, 0)], "edge").astype(np.float32))
    for axis, side in enumerate(pixels.shape[:2]):
        padded, values = values, values.narrow(axis, 0, side) * first
        for shift, weight in enumerate(others, 1):
            values.add_(padded.narrow(axis, shift, side), alpha=weight)
    return values.round_().numpy().astype(np.uint8)

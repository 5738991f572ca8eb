"""The strong view: colour, blur and erasing. It leaves every object where it is."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..config import StrongConfig
from ..ops.style import FROM_YIQ, YIQ
from .images import COLOUR_STRIDE, Pixels, mean_colour

_TO_YIQ, _FROM_YIQ = np.array(YIQ), np.array(FROM_YIQ)


class Changes(NamedTuple):
    """What is drawn for each image."""

    colour: Tensor  # [B, 4, 3]: brightness, contrast, saturation, hue and grey, as `_colour` gives them
    kernel: Tensor  # [B, K]: the blur's taps, padded with zeros
    erased: Tensor  # [B, N, 4]: rectangles, which may be empty


def draw_changes(seeds: Iterable[int], canvas: tuple[int, int], config: StrongConfig) -> Changes:
    """Each change at its chance."""
    drawn = []
    for random in map(np.random.default_rng, seeds):
        colour = _colour(config, random)
        sigma = random.uniform(0.1, config.blur_sigma) if random.random() < config.blur else 0.1
        drawn.append((colour, gaussian(sigma, config.blur_sigma), _rectangles(np.array(canvas), config, random)))
    return Changes(*(torch.from_numpy(np.stack(each)) for each in zip(*drawn, strict=True)))


def _colour(config: StrongConfig, random: np.random.Generator) -> Any:
    """A matrix, and in a fourth row how much of the image's mean colour is added to each channel."""
    brightness, contrast, saturation, turn = 1.0, 1.0, 1.0, 0.0
    if random.random() < config.jitter:
        brightness, contrast, saturation = 1 + config.jitter_strength * random.uniform(-1, 1, 3)
        turn = math.tau * config.hue * random.uniform(-1, 1)
    if random.random() < config.grey:
        saturation = 0.0
    cos, sin = saturation * math.cos(turn), saturation * math.sin(turn)
    colour = brightness * contrast * _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YIQ
    return np.vstack([colour, brightness * (1 - contrast) * _TO_YIQ[0]])


def gaussian(sigma: float, most: float) -> Any:
    """Taps out to 2.5 deviations, among as many as the deviation `most` has."""
    offsets = np.arange(-round(2.5 * most), round(2.5 * most) + 1)
    kernel = np.exp(-0.5 * (offsets / sigma) ** 2) * (np.abs(offsets) <= round(2.5 * sigma))
    return kernel / kernel.sum()


def _rectangles(canvas: Any, config: StrongConfig, random: np.random.Generator) -> Any:
    rectangles = np.zeros((len(config.erase), 4), int)
    for rectangle, chance in zip(rectangles, config.erase, strict=True):
        if random.random() < chance:
            area, aspect = random.uniform(0.02, config.erase_area) * canvas.prod(), math.exp(random.uniform(-1.2, 1.2))
            sides = np.minimum(np.sqrt([area * aspect, area / aspect]), canvas).round()
            corner = (random.random(2) * (canvas - sides)).round()
            rectangle[:] = *corner, *(corner + sides)
    return rectangles


def distort(images: Tensor, changes: Changes) -> Tensor:
    """A changed copy of 8-bit images [B, 3, H, W]. A CPU is fastest an image at a time, and a GPU on all at once."""
    if not images.is_cpu:
        return distort_together(images, changes)
    each = zip(images.permute(0, 2, 3, 1).numpy(), *(part.numpy() for part in changes), strict=True)
    return torch.from_numpy(np.stack([_distort_one(*one) for one in each])).permute(0, 3, 1, 2)


def _distort_one(pixels: Pixels, colour: Any, kernel: Any, erased: Any) -> Pixels:
    matrix = np.c_[colour[:3], [colour[3] @ mean_colour(pixels)] * 3]
    pixels = np.array(Image.fromarray(pixels).convert("RGB", tuple(matrix.flat)))
    if len(taps := kernel[kernel > 0].tolist()) > 1:
        pixels = _blurred(pixels, taps)
    # A fill unlike the image would give the student other BatchNorm statistics than the teacher has.
    fill = mean_colour(pixels).round().astype(np.uint8)
    for x1, y1, x2, y2 in erased:
        pixels[y1:y2, x1:x2] = np.tile(fill, (x2 - x1, 1))
    return pixels


def _blurred(pixels: Pixels, taps: list[float]) -> Pixels:
    """As sums of shifted copies, which on three channels is several times as fast as a convolution."""
    radius = len(taps) // 2
    values = torch.from_numpy(np.pad(pixels, [(radius, radius)] * 2 + [(0, 0)], "edge").astype(np.float32))
    for axis, side in enumerate(pixels.shape[:2]):
        padded, values = values, values.narrow(axis, 0, side) * taps[0]
        for shift, weight in enumerate(taps[1:], 1):
            values.add_(padded.narrow(axis, shift, side), alpha=weight)
    return values.round_().numpy().astype(np.uint8)


def distort_together(images: Tensor, changes: Changes) -> Tensor:
    def mean(values: Tensor) -> Tensor:
        return values[..., ::COLOUR_STRIDE, ::COLOUR_STRIDE].mean((2, 3), keepdim=True)

    values = images.to(torch.float32, memory_format=torch.contiguous_format)
    colour, kernel = changes.colour.float(), changes.kernel.float().repeat_interleave(3, 0)
    lift = colour[:, 3:] @ mean(values)[..., 0]
    values = torch.baddbmm(lift, colour[:, :3], values.flatten(2)).clamp_(0, 255).view_as(values)

    planes = F.pad(values.flatten(0, 1)[None], [kernel.shape[1] // 2] * 4, "replicate")
    for taps in (kernel[:, None, :, None], kernel[:, None, None]):
        planes = F.conv2d(planes, taps, groups=len(kernel))
    values = planes.view_as(values).round_()

    x1, y1, x2, y2 = changes.erased[..., None, None].unbind(2)
    y, x = (torch.arange(side, device=images.device) for side in images.shape[2:])
    erased = (((x >= x1) & (x < x2)) & ((y[:, None] >= y1) & (y[:, None] < y2))).any(1, keepdim=True)
    return torch.where(erased, mean(values).round(), values).to(torch.uint8, memory_format=torch.channels_last)

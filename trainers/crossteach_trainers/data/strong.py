"""The strong view: colour, blur and erasing. Drawn per image on the host, applied per batch on the device."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import StrongConfig
from ..structures import constant
from .geometry import Size

LUMA = (0.299, 0.587, 0.114)
_TO_YIQ = np.array([LUMA, (0.596, -0.274, -0.322), (0.211, -0.523, 0.312)])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


class Distortion(NamedTuple):
    """One image's draws or, stacked, a batch's."""

    colour: Tensor  # [3, 3]: brightness, contrast, saturation, hue and grey as one matrix
    lift: Tensor  # []: how much of the image's mean a change of contrast adds back
    kernel: Tensor  # [taps]
    erased: Tensor  # [rectangles, 4]


def draw_distortion(config: StrongConfig, canvas: Size, random: np.random.Generator) -> Distortion:
    brightness, contrast, saturation, turn = 1.0, 1.0, 1.0, 0.0
    if random.random() < config.jitter:
        brightness, contrast, saturation = 1 + config.jitter_strength * random.uniform(-1, 1, 3)
        turn = math.tau * config.hue * random.uniform(-1, 1)
    if random.random() < config.grey:
        saturation = 0.0
    cos, sin = saturation * math.cos(turn), saturation * math.sin(turn)
    colour = brightness * contrast * _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YIQ

    sigma = random.uniform(0.1, config.blur_sigma) if random.random() < config.blur else 0.1
    radius = math.ceil(2.5 * config.blur_sigma)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    kernel[kernel < 1e-6] = 0  # denormal numbers are slow on a CPU

    erased = np.zeros((len(config.erase), 4))
    for rectangle, chance in zip(erased, config.erase, strict=True):
        if random.random() < chance:
            area = random.uniform(0.02, config.erase_area) * canvas[0] * canvas[1]
            aspect = math.exp(random.uniform(-1.2, 1.2))
            sides = np.minimum(np.sqrt([area * aspect, area / aspect]), canvas)
            corner = random.random(2) * (canvas - sides)
            rectangle[:] = [*corner, *(corner + sides)]
    parts = colour, brightness * (1 - contrast), kernel / kernel.sum(), erased
    return Distortion(*(torch.tensor(part, dtype=torch.float32) for part in parts))


def distort(images: Tensor, by: Distortion) -> Tensor:
    """[B, 3, H, W] from 0 to 1, each image under its own draws."""
    count, _, height, width = images.shape
    planes = images.contiguous().flatten(2)
    mean = planes.mean(2) @ constant(LUMA, planes)
    planes = torch.baddbmm((by.lift * mean)[:, None, None], by.colour, planes).clamp_(0, 1)

    kernels, radius = by.kernel.repeat_interleave(3, 0), by.kernel.shape[1] // 2
    planes = F.pad(planes.view(1, -1, height, width), (radius,) * 4, mode="replicate")
    planes = F.conv2d(planes, kernels[:, None, None, :], groups=3 * count)
    images = F.conv2d(planes, kernels[:, None, :, None], groups=3 * count).view(count, 3, height, width)

    xs, ys = torch.arange(width, device=images.device), torch.arange(height, device=images.device)[:, None]
    # A fill unlike the image would give the student other BatchNorm statistics than the teacher has.
    fill = images.mean((2, 3), keepdim=True)
    for rectangle in by.erased[..., None, None].unbind(1):
        x1, y1, x2, y2 = rectangle.split(1, 1)
        images = images.lerp_(fill, (((xs >= x1) & (xs < x2)) & ((ys >= y1) & (ys < y2))).float())
    return images.contiguous(memory_format=torch.channels_last)

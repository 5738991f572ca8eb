"""Giving an image another's appearance, while its objects stay where they are."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..structures import constant
from .sampling import uniform

YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))
FROM_YIQ = tuple(map(tuple, np.linalg.inv(YIQ).tolist()))
BANDS = 16  # a spectrum is averaged over this many bands each way, too few to hold an object's shape
GRAIN = 0.08  # in cycles a pixel. Anything coarser in the other image is its content, and is not carried over.
MOST_GAIN = 4.0  # on contrast. More would make a picture out of a dark image's noise.
EPS = 1e-8


def restyle(images: Tensor, like: Tensor, seeds: Tensor) -> Tensor:
    """Each image [B, 3, H, W] with the colour, contrast, sharpness and grain of its partner in `like` [B, 3, h, w].

    In each of Y, I and Q, the image takes its partner's mean and deviation. Then, at each frequency where it has more
    power than its partner, it is damped to match. Where it has less, the partner's grain, scrambled, makes up the rest.
    """
    height, width = images.shape[2:]
    with torch.autocast(images.device.type, enabled=False):
        to_yiq, from_yiq = constant(YIQ, images), constant(FROM_YIQ, images)
        own, other = (torch.einsum("dc,bchw->bdhw", to_yiq, x) for x in (images, _tiled(like, height, width)))
        means = [x.mean((2, 3), keepdim=True) for x in (own, other)]
        own, other = own - means[0], other - means[1]
        spreads = [x.square().mean((2, 3), keepdim=True) + EPS for x in (own, other)]
        own = own * (spreads[1] / spreads[0]).sqrt().clamp(max=MOST_GAIN)

        own, other = torch.fft.rfft2(own), torch.fft.rfft2(other)
        ratio = _power(own) / _power(other)
        rows = torch.fft.fftfreq(height, device=images.device)[:, None]
        fine = 1 - torch.exp(-(((rows**2 + torch.fft.rfftfreq(width, device=images.device) ** 2) / GRAIN**2) ** 2))
        damped, grain = (_spread(x, own) * fine for x in (1 - ratio.clamp(min=1).rsqrt(), (1 - ratio).relu().sqrt()))
        turns = uniform(seeds, own[0, 0].numel(), use=4).view_as(own[:, :1].real)
        other = other * torch.polar(torch.ones_like(turns), math.tau * turns)  # or its objects' outlines would show
        mixed = torch.fft.irfft2(own * (1 - damped) + other * grain, (height, width)) + means[1]
        rgb = torch.einsum("cd,bdhw->bchw", from_yiq, mixed)
    return rgb.clamp_(0, 1).contiguous(memory_format=torch.channels_last)


def _tiled(images: Tensor, height: int, width: int) -> Tensor:
    """Cropped or repeated to a size, since resizing would change the grain."""
    if images.shape[2] < height or images.shape[3] < width:
        images = images.repeat(1, 1, -(-height // images.shape[2]), -(-width // images.shape[3]))
    return images[..., :height, :width]


def _power(spectrum: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(spectrum.real.square() + spectrum.imag.square(), (BANDS, BANDS // 2)) + EPS


def _spread(by_band: Tensor, spectrum: Tensor) -> Tensor:
    return F.interpolate(by_band, spectrum.shape[2:], mode="bilinear")

"""Zooming and mirroring a view on its canvas, with its boxes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..structures import View, constant
from .boxes import area

MIN_VISIBLE = 0.25  # a box with less of its area on the canvas becomes an ignored region


def warp(view: View, zoom: Tensor, mirror: Tensor) -> View:
    """Each image scaled about the canvas's centre by its `zoom` [B], and flipped where `mirror` [B] is true."""
    height, width = view.images.shape[2:]
    scale = torch.stack([torch.where(mirror, -zoom, zoom), zoom], 1)
    centre = constant([width / 2, height / 2], scale)

    def moved(xyxy: Tensor) -> tuple[Tensor, Tensor]:
        """The boxes [B, N, 4], clipped, and the share of each that shows."""
        corners = (xyxy.unflatten(2, (2, 2)) - centre) * scale[:, None, None] + centre
        whole = torch.cat([corners.amin(2), corners.amax(2)], 2)
        seen = torch.minimum(whole.clamp(min=0), 2 * centre.repeat(2))
        return seen, area(seen) / area(whole).clamp(min=1e-9)

    with torch.autocast(scale.device.type, enabled=False):
        xs, ys = ((torch.arange(side, device=scale.device) * 2 + 1) / side - 1 for side in (width, height))
        points = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1) / scale[:, None, None]
        fill = view.images.mean((2, 3), keepdim=True)
        images = F.grid_sample(view.images - fill, points, align_corners=False) + fill
    (xyxy, visible), (regions, _) = moved(view.boxes.xyxy), moved(view.ignored.xyxy)
    boxes = view.boxes._replace(xyxy=xyxy)
    return view._replace(
        images=images.contiguous(memory_format=torch.channels_last),
        extent=moved(view.extent[:, None])[0][:, 0],
        boxes=boxes.where(visible >= MIN_VISIBLE),
        ignored=view.ignored._replace(xyxy=regions).joined(boxes.where(visible < MIN_VISIBLE)),
    )

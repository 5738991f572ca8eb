"""Adversarial alignment of the two domains' features: VT's section 3.3."""

import torch
from torch import Tensor, nn

from ..config import VtConfig
from ..detectors.base import Detector
from ..ops.boxes import contains, grid
from ..ops.losses import cross_entropy, mean_over
from ..ops.saliency import reverse_gradient, saliency
from ..structures import Features, Terms, View

SOURCE, TARGET = 0.0, 1.0


def _discriminators(channels: list[int], width: int) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(nn.Conv2d(each, width, 3, padding=1), nn.ReLU(True), nn.Conv2d(width, 1, 1)) for each in channels
    )


class Alignment(nn.Module):
    """An image-level discriminator on each backbone map, and an instance-level one on the neck's map of that stride."""

    def __init__(self, detector: Detector, config: VtConfig) -> None:
        super().__init__()
        self.config = config
        levels, width = len(detector.backbone_channels), detector.neck_channels[0]
        self.strides = detector.strides[:levels]
        self.image = _discriminators(detector.backbone_channels, width)
        self.instance = _discriminators(detector.neck_channels[:levels] if config.instance else [], width)

    def forward(self, features: Features, view: View, domain: float) -> Terms:
        """One domain's terms, level by level. `view.boxes` gives the saliency."""
        terms: Terms = {}
        for level, stride in enumerate(self.strides):
            points, _ = grid([features.backbone[level]], [stride])
            on_picture = contains(view.extent, points)
            cells = on_picture.sum(1)
            logits = self._judge(self.image[level], features.backbone[level])
            image = (logits * on_picture).sum(1) / cells.clamp(min=1)
            terms[f"image_{stride}"] = mean_over(
                cross_entropy(image, torch.full_like(image, domain)), cells > 0
            )  # Eq. 7
            if not self.config.instance:
                continue
            maps = features.neck[level]
            if self.config.saliency:  # Eq. 8
                maps = maps * (1 + saliency(view.boxes, points)).view(-1, 1, *maps.shape[2:]).to(maps.dtype)
            instance = self._judge(self.instance[level], maps)
            losses = cross_entropy(instance, torch.full_like(instance, domain))
            terms[f"instance_{stride}"] = mean_over(losses, on_picture)  # Eq. 9
            if self.config.consensus:  # Eq. 10
                terms[f"consensus_{stride}"] = mean_over(
                    (instance.sigmoid() - image.sigmoid()[:, None]) ** 2, on_picture
                )
        return terms

    def _judge(self, discriminator: nn.Module, maps: Tensor) -> Tensor:
        """[B, L]: the logit that each location is of the target domain."""
        logits: Tensor = discriminator(reverse_gradient(maps, self.config.reversal))
        return logits.flatten(1).float()

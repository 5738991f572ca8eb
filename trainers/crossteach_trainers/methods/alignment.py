"""Adversarial alignment of the two domains' features."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ..config import AtConfig, VtConfig
from ..detectors.base import Detector
from ..ops.boxes import contains, grid
from ..ops.losses import cross_entropy, mean_over
from ..ops.saliency import reverse_gradient, saliency
from ..structures import Features, Term, Terms, View, named

SOURCE, TARGET = 0.0, 1.0


def align(alignments: nn.ModuleList, source: tuple[Features, View], target: tuple[Features, View]) -> Terms:
    """Each alignment's terms for both domains, times its `weight`."""
    terms: Terms = {}
    for alignment in alignments:
        weight: float = alignment.weight  # type: ignore[assignment]
        terms |= named("align_source", alignment(*source, SOURCE), weight)
        terms |= named("align_target", alignment(*target, TARGET), weight)
    return terms


def _judge(discriminator: nn.Module, maps: Tensor, reversal: float) -> Tensor:
    """[B, L]: the logit that each location is of the target domain."""
    logits: Tensor = discriminator(reverse_gradient(maps, reversal))
    return logits.flatten(1).float()


def _domain_loss(logits: Tensor, domain: float, mask: Tensor) -> Term:
    return mean_over(cross_entropy(logits, torch.full_like(logits, domain)), mask)


def _discriminators(channels: list[int], width: int) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(nn.Conv2d(each, width, 3, padding=1), nn.ReLU(True), nn.Conv2d(width, 1, 1)) for each in channels
    )


class TargetedAlignment(nn.Module):
    """VT's section 3.3: an image-level discriminator on each backbone map, and an instance-level one on the neck's."""

    def __init__(self, detector: Detector, config: VtConfig) -> None:
        super().__init__()
        self.config, self.weight = config, config.domain_weight
        levels, width = len(detector.backbone_channels), min(detector.neck_channels[0], 256)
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
            logits = _judge(self.image[level], features.backbone[level], self.config.reversal)
            image = (logits * on_picture).sum(1) / cells.clamp(min=1)
            terms[f"image_{stride}"] = _domain_loss(image, domain, cells > 0)  # Eq. 7
            if not self.config.instance:
                continue
            maps = features.neck[level]
            if self.config.saliency:  # Eq. 8
                maps = maps * (1 + saliency(view.boxes, points)).view(-1, 1, *maps.shape[2:]).to(maps.dtype)
            instance = _judge(self.instance[level], maps, self.config.reversal)
            terms[f"instance_{stride}"] = _domain_loss(instance, domain, on_picture)  # Eq. 9
            if self.config.consensus:  # Eq. 10
                terms[f"consensus_{stride}"] = mean_over(
                    (instance.sigmoid() - image.sigmoid()[:, None]) ** 2, on_picture
                )
        return terms


class DeepAlignment(nn.Module):
    """AT's one discriminator, at each location of the backbone's last map: 512 → 256 → 128 → 128 → 1 on VGG16."""

    def __init__(self, detector: Detector, config: AtConfig) -> None:
        super().__init__()
        self.config, self.weight = config, config.domain_weight
        self.stride, channels = detector.strides[len(detector.backbone_channels) - 1], detector.backbone_channels[-1]
        widths = [channels, *(min(channels, 512) // part for part in (2, 4, 4)), 1]
        layers = [layer for pair in pairwise(widths) for layer in (nn.Conv2d(*pair, 3, padding=1), nn.LeakyReLU(0.2))]
        self.discriminator = nn.Sequential(*layers[:-1])

    def forward(self, features: Features, view: View, domain: float) -> Terms:
        points, _ = grid(features.backbone[-1:], [self.stride])
        logits = _judge(self.discriminator, features.backbone[-1], self.config.reversal)
        return {"image": _domain_loss(logits, domain, contains(view.extent, points))}

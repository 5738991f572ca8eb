"""BatchNorm statistics by domain."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..detectors.base import Detector
from ..engine import collectives
from ..structures import View


def batch_norms(network: nn.Module) -> list[nn.BatchNorm2d]:
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]


def running_statistics(layers: Iterable[nn.BatchNorm2d]) -> list[Tensor]:
    return [layer.get_buffer(name) for layer in layers for name in ("running_mean", "running_var")]


@contextmanager
def observing(layers: list[nn.BatchNorm2d]) -> Iterator[dict[nn.BatchNorm2d, tuple[Tensor, Tensor]]]:
    """Collect the mean and variance of each layer's input, without changing what the layer does."""
    seen: dict[nn.BatchNorm2d, tuple[Tensor, Tensor]] = {}

    def observe(layer: nn.BatchNorm2d, inputs: tuple[Tensor, ...]) -> None:
        mean, variance = (torch.zeros_like(statistic) for statistic in running_statistics([layer]))
        torch.batch_norm_update_stats(inputs[0], mean, variance, 1.0)
        seen[layer] = mean, variance

    hooks = [layer.register_forward_pre_hook(observe) for layer in layers]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()


@torch.no_grad()
def estimate_statistics(detector: Detector, views: Iterable[View]) -> None:
    """Replace the detector's statistics by their mean over the views of all workers."""
    layers = batch_norms(detector)
    if not layers:
        return
    momenta, count = [layer.momentum for layer in layers], 0
    detector.eval()
    for layer in layers:
        layer.train()
    for count, view in enumerate(views, 1):
        for layer in layers:
            layer.momentum = 1 / count
        detector.loss(detector.features(view.images), view)  # the one call that reaches every layer
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum
        layer.get_buffer("num_batches_tracked").zero_()
    detector.eval()
    shares = collectives.gather(count)
    statistics = running_statistics(layers)
    torch._foreach_mul_(statistics, count * len(shares) / sum(shares))
    collectives.average_in_place(statistics)

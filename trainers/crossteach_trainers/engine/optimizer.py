"""The optimizer, and each parameter's learning rate."""

import math
from statistics import median
from typing import Any

import torch
from torch import nn

from ..config import StageConfig
from ..detectors.backbone import Backbone
from ..methods.base import Method
from ..ops.muon import Muon
from ..ops.schedules import cosine, ramp

TUNED_SIZE = 0.25  # of the default backbone's weights, which the default rates suit
MUON_SHARE = 2.0  # of the rate
LEAST_HIDDEN = 32  # outputs


def make_optimizer(method: Method, precision: str = "fp32") -> torch.optim.Optimizer:
    config = method.config.optimizer
    learning = [parameter for parameter in method.parameters() if parameter.requires_grad]
    published = _published_weights(method)
    adaptive, hidden = config.name in ("muon", "adamw"), _hidden_weights(method) if config.name == "muon" else []
    share = config.backbone_share or (_fitting_share(published) if adaptive and published else 1.0)
    others = set(learning) - {*published, *hidden}
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32  # small gradients would vanish in fp16
    groups: list[dict[str, Any]] = [
        {"params": [p for p in learning if p.ndim > 1 and p in others], "share": 1.0},
        {"params": [p for p in learning if p.ndim <= 1], "share": 1.0, "weight_decay": 0.0},
        {"params": published, "share": share},
        {"params": hidden, "share": MUON_SHARE, "orthogonal": dtype},
    ]
    common: dict[str, Any] = {"weight_decay": config.weight_decay, "fused": True}
    if adaptive:
        return Muon(groups, betas=(config.momentum, 0.99), **common)
    return torch.optim.SGD(groups, momentum=config.momentum, nesterov=config.name == "nesterov", **common)


def set_rates(optimizer: torch.optim.Optimizer, stage: StageConfig, progress: float) -> None:
    decay = cosine(1, stage.final_lr, progress) if stage.schedule == "cosine" else 1 - (1 - stage.final_lr) * progress
    for group in optimizer.param_groups:
        group["lr"] = stage.lr * ramp(progress, stage.warmup) * decay * group["share"]


def _backbones(method: Method) -> list[nn.Module]:
    return [module for module in method.student.modules() if isinstance(module, Backbone)]


def _published_weights(method: Method) -> list[nn.Parameter]:
    """Those of a pretrained timm backbone that learn, without its biases and norms."""
    pretrained = _backbones(method) if method.student.spec.model.pretrained else []
    return [p for backbone in pretrained for p in backbone.parameters() if p.requires_grad and p.ndim > 1]


def _hidden_weights(method: Method) -> list[nn.Parameter]:
    """Those of the neck and head on a timm backbone. A backbone's are too large to orthogonalise at every step."""
    student = method.student
    if not (backbones := _backbones(method)):
        return []
    apart = {parameter for module in (*backbones, *student.class_outputs()) for parameter in module.parameters()}
    return [p for p in student.parameters() if p.ndim > 1 and len(p) >= LEAST_HIDDEN and p not in apart]


def _fitting_share(weights: list[nn.Parameter]) -> float:
    """AdamW moves a weight by about the rate however small it is, and so soon erases a backbone of small weights."""
    size = median(weight.detach().square().mean().sqrt().item() for weight in weights)
    return min(1.0, 2.0 ** round(math.log2(size / TUNED_SIZE)))

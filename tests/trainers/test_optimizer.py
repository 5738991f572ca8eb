"""Each parameter's learning rate."""

from dataclasses import replace

import pytest
import torch

import tiny
from crossteach_trainers.engine.optimizer import make_optimizer, set_rates

FLAT = {"adapt.lr": 1e-3, "adapt.final_lr": 1.0, "optimizer.weight_decay": 0.0, "optimizer.momentum": 0.0}


@pytest.mark.parametrize(
    ("size", "pretrained", "changes", "share"),
    [
        (0.24, True, {}, 1),
        (0.9, True, {}, 1),
        (0.03, True, {}, 1 / 8),  # 0.03 / 0.25, to the nearest power of two
        (0.03, False, {}, 1),
        (0.03, True, {"optimizer.name": "sgd"}, 1),
        (0.03, True, {"optimizer.name": "sgd", "optimizer.backbone_share": 0.3}, 0.3),
    ],
)
def test_a_pretrained_backbone_of_small_weights_learns_slowly(size, pretrained, changes, share):
    method = tiny.method({**FLAT, **changes})
    student = method.student
    student.spec = replace(student.spec, model=replace(student.spec.model, pretrained=pretrained))
    learning = {name: parameter for name, parameter in student.named_parameters() if parameter.requires_grad}
    for parameter in learning.values():
        parameter.data.fill_(size)
        parameter.grad = torch.ones_like(parameter)  # either optimizer's first step is then the rate

    optimizer = make_optimizer(method)
    set_rates(optimizer, method.stage, 0.5)
    optimizer.step()
    for name, parameter in learning.items():
        rate = 1e-3 * share if name.startswith("backbone.") and parameter.ndim > 1 else 1e-3
        assert size - parameter.mean().item() == pytest.approx(rate, rel=0.01), name

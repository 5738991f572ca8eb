"""Each parameter's learning rate, and Muon's steps."""

from dataclasses import replace

import pytest
import torch

import tiny
from crossteach_trainers.engine.optimizer import make_optimizer, set_rates
from crossteach_trainers.ops.muon import Muon, orthogonalised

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
    method = tiny.method({**FLAT, "optimizer.name": "adamw", **changes})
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


def test_each_singular_value_goes_through_the_quintic_five_times():
    """3 and 4 start as 0.6 and 0.8. By hand, 0.6 becomes 1.1933, 0.9119, 0.8011, 0.9747 and 0.7229."""
    found = orthogonalised(torch.tensor([[[3.0, 0], [0, -4], [0, 0]]]))
    assert found.flatten().tolist() == pytest.approx([0.7229, 0, 0, -1.1192, 0, 0], abs=2e-4)
    assert not orthogonalised(torch.zeros(1, 2, 3)).any()


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (24, 4, 1, 1), (8, 20)])
def test_muon_moves_a_layer_as_torchs_own_moves_its_matrix(shape):
    torch.manual_seed(0)
    ours, bias = [torch.randn(shape, requires_grad=True) for _ in range(2)], torch.zeros(3, requires_grad=True)
    theirs = [each.detach().flatten(1).clone().requires_grad_() for each in ours]
    groups = [{"params": ours, "orthogonal": torch.float32}, {"params": [bias]}]
    optimizers = (
        Muon(groups, lr=0.1, betas=(0.9, 0.99), weight_decay=0.0),
        torch.optim.Muon(theirs, lr=0.1, momentum=0.9, weight_decay=0.0, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        bias.grad = torch.ones(3)
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn(shape)
            other.grad = own.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    for own, other in zip(ours, theirs, strict=True):
        assert torch.allclose(own.flatten(1), other, atol=0.006)  # theirs is in bf16, and a weight moves about 0.05
    assert bias.tolist() == pytest.approx([-0.3] * 3)


def test_muon_takes_the_hidden_layers_above_a_timm_backbone():
    def taken(changes):
        method = tiny.method({**tiny.MUON, **changes})
        weights = set(make_optimizer(method).param_groups[-1]["params"])
        return {name.split(".")[1] for name, parameter in method.named_parameters() if parameter in weights}

    assert taken({"method": "vt"}) == {"pyramid", "class_tower", "box_tower"}
    assert not taken({"detector": "yolo", "model.weights": "yolo11n.yaml"})

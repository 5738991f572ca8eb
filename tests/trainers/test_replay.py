"""Steps that a GPU replays are the steps that it takes without CUDA graphs."""

import math

import pytest
import torch

import distributed_cases
import tiny
from crossteach_trainers.detectors import DETECTORS
from crossteach_trainers.engine.replay import Replayer, make_stepper
from crossteach_trainers.engine.runtime import Runtime
from crossteach_trainers.engine.step import Stepper
from crossteach_trainers.methods import METHODS

pytestmark = tiny.needs_gpu
PAIRS = [(name, detector) for name in METHODS for detector in DETECTORS if (name, detector) != ("ht", "faster-rcnn")]


def assert_replayed_alike(data, changes, **options):
    (_, expected), (stepper, got) = (
        distributed_cases.gpu_steps(kind, data, changes, **options) for kind in (Stepper, Replayer)
    )
    distributed_cases.assert_same_steps(got, expected)
    return stepper


@pytest.mark.parametrize(("name", "detector"), PAIRS)
def test_every_method_is_replayed_on_every_detector(name, detector, data):
    assert assert_replayed_alike(data, {"method": name, "detector": detector}).updates


@pytest.mark.parametrize("changes", [tiny.MUON, {"optimizer.name": "adamw"}, {"optimizer.clip_norm": 0.01}])
def test_rates_and_clipping_follow_the_step(changes, data):
    assert assert_replayed_alike(data, {"method": "source-only", **changes}).updates


@pytest.mark.parametrize("bad", [1, 3, 5], ids=["plain", "recorded", "replayed"])
def test_a_bad_step_changes_nothing(bad, data):
    def spoil(method, batch, step):
        batch.source.images[0] += math.nan if step == bad else 0
        return batch

    assert assert_replayed_alike(data, {"method": "vt"}, alter=spoil).updates


def test_batches_may_hold_more_boxes_and_give_more_pseudo_labels(data):
    def crowd(method, batch, step):
        method.rule.thresholds.fill_(0.0 if step in (5, 6, 8) else 1.0)
        boxes = batch.source.boxes
        return batch._replace(source=batch.source._replace(boxes=boxes.joined(boxes))) if step % 2 else batch

    stepper = assert_replayed_alike(data, {"method": "vt", "detector": "yolo"}, alter=crowd)
    assert len(stepper.updates) == 2
    assert min(stepper.recorder.sizes.values()) > 8


def test_a_network_that_waits_for_the_gpu_is_not_replayed(data):
    def wait(method, batch, step):
        method.student.backbone.register_forward_pre_hook(lambda _, images: (images[0] / images[0].max().item(),))
        return batch

    assert not assert_replayed_alike(data, {}, alter=wait).backwards


def test_two_workers_replay_the_steps_of_one(data, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", distributed_cases.LOOPBACK)
    torch.multiprocessing.spawn(distributed_cases.replay, (data, str(tmp_path)), 2)
    _, expected = distributed_cases.gpu_steps(Stepper, data, distributed_cases.SHARED)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(first["moved"], second["moved"])
    distributed_cases.assert_same_steps(first, expected)


@pytest.mark.parametrize(
    ("changes", "precision", "kind"),
    [
        ({}, "bf16", Replayer),
        ({}, "fp16", Stepper),
        ({"run.cuda_graphs": False}, "bf16", Stepper),
        ({"run.accumulate": 2}, "bf16", Stepper),
        ({"method": "crossteach_trainers.methods.vt:VersatileTeacher"}, "bf16", Stepper),
    ],
)
def test_when_steps_are_replayed(changes, precision, kind):
    assert type(make_stepper(tiny.method(changes), Runtime(torch.device("cuda"), precision))) is kind

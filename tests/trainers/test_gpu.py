"""A GPU, and compiled networks, give what a CPU gives."""

import copy

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters

import tiny
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.detectors import DETECTORS
from crossteach_trainers.engine.runtime import Runtime
from crossteach_trainers.engine.step import Stepper
from crossteach_trainers.evaluation.inference import detect_all

GPU = Runtime(torch.device("cuda"), "fp32", loaders=2)
SMOOTH = {"optimizer.name": "sgd", "adapt.lr": 1e-3, "adapt.steps": 9}  # Adam would magnify rounding


@pytest.fixture(autouse=True)
def exact():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def trained(changes, runtime, data, steps):
    method = tiny.method({**SMOOTH, **changes})
    stepper = Stepper(method, runtime)
    batches = tiny.steps(data, method.config).batches(range(steps), runtime.device, runtime.loaders)
    return method, [stepper(batch, step)[0] for step, batch in enumerate(batches, 1)]


def assert_alike(first, second):
    """Random networks have near ties between pseudo-labels, so only the source's terms are compared closely."""
    for ours, theirs in zip(first, second, strict=True):
        assert ours == {
            name: pytest.approx(value, 0.02 if "source" in name else 0.3, 1e-3) for name, value in theirs.items()
        }


@tiny.needs_gpu
@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("method", ["bridge", "vt"])
def test_a_gpu_takes_the_steps_of_a_cpu(method, detector, data):
    changes = {"method": method, "detector": detector}
    assert_alike(*(trained(changes, runtime, data, 2)[1] for runtime in (GPU, tiny.CPU)))


@pytest.mark.parametrize("runtime", [pytest.param(GPU, marks=tiny.needs_gpu), Runtime(tiny.CPU.device, "fp32", 2)])
def test_images_that_are_loaded_ahead_keep_their_detections(runtime, data):
    detector, images = tiny.detector().eval(), Dataset(data["source"])
    expected = detect_all(detector, images, tiny.CPU)
    for found, alone in zip(detect_all(runtime.place(detector), images, runtime), expected, strict=True):
        np.testing.assert_allclose(found.scores[:5], alone.scores[:5], rtol=1e-3)


@tiny.needs_gpu
@pytest.mark.parametrize(
    "changes",
    [
        {"method": "bridge", "detector": "yolo", "adapt.batch_norm": "mixed"},
        {"method": "vt", "detector": "faster-rcnn", "run.accumulate": 2},
    ],
    ids=["bridge", "vt"],
)
def test_cuda_graphs_take_the_same_steps(changes, data):
    counters.clear()
    (compiled, losses), (plain, expected) = (
        trained({**changes, "run.compile": on}, GPU, data, 5) for on in ("on", "off")
    )
    assert counters["frames"]["ok"] == counters["frames"]["total"] > 0
    assert not counters["inductor"]["cudagraph_skips"]
    assert_alike(losses, expected)
    torch.testing.assert_close(compiled.teacher.state_dict(), plain.teacher.state_dict(), atol=0.01, rtol=0.05)


def test_compiled_passes_serve_a_step_and_no_copy(data, monkeypatch):
    compile_, graphs = torch.compile, []
    monkeypatch.setattr(
        torch, "compile", lambda f, **_: compile_(f, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    )
    method, losses = trained({"run.compile": "on"}, Runtime(tiny.CPU.device, "bf16"), data, 2)
    assert len(graphs) == len(method.student.passes)
    assert losses == trained({}, Runtime(tiny.CPU.device, "bf16"), data, 2)[1]
    assert (other := copy.deepcopy(method.student)).features.__self__ is other

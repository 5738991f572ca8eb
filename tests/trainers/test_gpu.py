"""A GPU gives what a CPU gives."""

import numpy as np
import pytest
import torch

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
    return [stepper(batch, step)[0] for step, batch in enumerate(batches, 1)]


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
    assert_alike(*(trained(changes, runtime, data, 2) for runtime in (GPU, tiny.CPU)))


@pytest.mark.parametrize("runtime", [pytest.param(GPU, marks=tiny.needs_gpu), Runtime(tiny.CPU.device, "fp32", 2)])
def test_images_that_are_loaded_ahead_keep_their_detections(runtime, data):
    detector, images = tiny.detector().eval(), Dataset(data["source"])
    expected = detect_all(detector, images, tiny.CPU)
    for found, alone in zip(detect_all(runtime.place(detector), images, runtime), expected, strict=True):
        np.testing.assert_allclose(found.scores[:5], alone.scores[:5], rtol=1e-3)

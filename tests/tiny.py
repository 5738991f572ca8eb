"""Small data and networks for the tests of the trainers. Nothing here imports the platform."""

import hashlib
import io
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from crossteach_trainers.config import Config, from_dict
from crossteach_trainers.data.batches import Purpose, Steps, Stream
from crossteach_trainers.data.dataset import DataRef, Dataset
from crossteach_trainers.data.shards import Manifest, Row, write_split
from crossteach_trainers.detectors.store import initial_detector
from crossteach_trainers.engine.job import Job
from crossteach_trainers.engine.runtime import Runtime
from crossteach_trainers.methods import method_class
from crossteach_trainers.structures import Boxes, ScoreScale

CLASSES = ("green", "red")
CPU = Runtime(torch.device("cpu"), "fp32")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TINY = {
    "method": "ht",
    "detector": "fcos",
    "model.backbone": "test_resnet",
    "model.pretrained": False,
    "model.width": 16,
    "data.size": 64,
    "data.batch": 4,
    "burn_in.steps": 4,
    "adapt.steps": 4,
    "adapt.ema": 0.5,
    "adapt.batch_norm": "target",
    "pseudo.threshold": 0.0001,
    "rcnn.anchors": [16, 24, 32],
    "rcnn.proposals": 16,
    "rcnn.hidden": 32,
    "run.device": "cpu",
    "run.precision": "fp32",
    "run.threads": 1,
    "run.log_every": 2,
    "run.checkpoint_every": 2,
}
MUON = {"optimizer.name": "muon", "model.width": 32}  # narrower layers would be left to AdamW
TRAINED = {"burn_in.steps": 120, "burn_in.lr": 5e-3, "run.checkpoint_every": 999}  # enough to detect


def config(changes=()):
    values = asdict(Config())
    for key, value in {**TINY, **dict(changes)}.items():
        section, _, name = key.rpartition(".")
        place = values[section] if section else values
        assert name in place, key
        place[name] = value
    return from_dict(Config, values)


def row(image, boxes=(), labels=(), ignored=None, name="image.png"):
    out = io.BytesIO()
    image.save(out, "PNG")
    flags = np.zeros(len(labels), bool) if ignored is None else np.array(ignored, bool)
    xyxy = np.array(boxes, np.float32).reshape(-1, 4)
    digest = hashlib.sha256(out.getvalue()).digest()[:16]
    return Row(name, out.getvalue(), digest, *image.size, xyxy, np.array(labels, np.int64), flags)


def scenes(count, seed, shift=0, most=2):
    """Coloured rectangles on noise, in images of three shapes."""
    random = np.random.default_rng(seed)
    for number in range(count):
        width, height = [(96, 96), (128, 64), (72, 96)][number % 3]
        image = Image.fromarray(random.integers(shift, 80 + shift, (height, width, 3), np.uint8))
        boxes, labels = [], []
        for half in range(int(random.integers(1, most + 1)) if most else 0):
            x, y = half * width // 2 + int(random.integers(6)), int(random.integers(height - 40))
            boxes.append([x, y, x + int(random.integers(22, 30)), y + int(random.integers(24, 40))])
            labels.append(int(random.integers(2)))
            ImageDraw.Draw(image).rectangle(np.subtract(boxes[-1], [0, 0, 1, 1]).tolist(), ["lime", "red"][labels[-1]])
        yield row(image, boxes, labels, name=f"{number}.png")


def shards(folder, rows, classes=CLASSES):
    Manifest(list(classes), {"all": write_split(folder, "all", rows)}, True).write(folder)
    return DataRef(str(folder), ("all",), tuple(range(len(classes))))


def job(data, out, changes=(), cache=None, **refs):
    settings = config(changes)
    target = data["target"] if settings.method == "oracle" else DataRef(data["target"].folder, ("all",))
    parts = {**data, "target": target, **refs}
    return Job(settings, CLASSES, **parts, out=str(out), cache=cache and str(cache))


def detector(changes=(), classes=CLASSES):
    with tempfile.TemporaryDirectory() as folder:
        return initial_detector(config(changes), tuple(classes), Dataset(shards(Path(folder), scenes(6, 0))))


def method(changes=(), classes=CLASSES):
    settings, start = config(changes), detector(changes, classes)
    torch.manual_seed(0)
    return method_class(settings.method)(start, settings, settings.adapt, ScoreScale())


def steps(data, settings, rank=0, workers=1):
    parts = ("source", Purpose.SOURCE), ("target", Purpose.TARGET)
    streams = (Stream(Dataset(data[name]), settings, (64, 64), purpose, settings.strong) for name, purpose in parts)
    return Steps(*streams, rank, workers)


def batch(data, settings, step=0, device=CPU.device):
    return next(steps(data, settings).batches(range(step, step + 1), device))


def boxes(xyxy, labels=None, scores=None):
    """One image's."""
    count = len(xyxy)
    return Boxes(
        torch.tensor([xyxy], dtype=torch.float32),
        torch.tensor([labels or [0] * count]),
        torch.tensor([scores or [1.0] * count]),
        torch.ones(1, count, dtype=torch.bool),
    )


def snapshot(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)

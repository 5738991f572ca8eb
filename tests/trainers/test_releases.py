"""Our formulas against the numbers that others' code gave on the same tensors, under their settings.

VT's release is RicardooYoung/VersatileTeacher at c49f54d, and HT's is kinredon/Harmonious-Teacher at 863eda2.
"""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import fixed_inputs as fixed
import tiny
from crossteach_trainers.config import PseudoConfig, VtConfig
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.detectors.base import per_location
from crossteach_trainers.evaluation.inference import Found
from crossteach_trainers.evaluation.rules import average_precision
from crossteach_trainers.methods.thresholds import Caps
from crossteach_trainers.ops.boxes import from_distances, grid
from crossteach_trainers.ops.suppression import suppress
from crossteach_trainers.structures import Batch, Dense, Features, ScoreScale, View


def view(boxes):
    count = len(boxes.xyxy)
    extent = torch.tensor([[0.0, 0, fixed.SIDE, fixed.SIDE]] * count)
    images = torch.zeros(count, 3, fixed.SIDE, fixed.SIDE)
    return View(images, extent, boxes, boxes.where(torch.tensor(False)), torch.zeros(count, dtype=torch.int64))


def values(terms):
    return {name: (term.total / term.count.clamp(min=1)).item() for name, term in terms.items()}


def test_caps_selects_what_vts_release_does():
    rule = Caps(3, PseudoConfig(0.8, 0.2), ScoreScale(), VtConfig(bins=10, edge="left", alpha=0.4), steps=1)
    candidates = suppress(fixed.labelled(4, 40, 2), 0.45, 40)
    rule(candidates)
    rule.update(progress=0)  # at a rate of (1 - 0.4) × 0.5
    kept = rule(candidates)
    assert rule.thresholds.tolist() == pytest.approx([0.71, 0.62, 0.65], abs=1e-4)
    assert kept.valid.sum(1).tolist() == [14, 5, 11, 14]
    assert (kept.scores * kept.valid).sum(1).tolist() == pytest.approx([11.21273, 4.00679, 9.50011, 11.69669], abs=1e-4)


def test_the_yolov5_loss_is_that_of_vts_release():
    gains = {"yolov5.gain": 2, "yolov5.object_gain": None, "yolov5.class_gain": None}
    detector = tiny.detector({"detector": "yolov5", "data.size": fixed.SIDE, **gains}, "abc")
    detector.head = nn.ModuleList([nn.Identity()] * 3)
    detector.anchors.copy_(torch.tensor(fixed.ANCHORS))
    terms = values(detector.loss(Features([], fixed.maps(2, 24, 1)), view(fixed.labelled(2, 12))))
    sums = [sum(value for name, value in terms.items() if name.startswith(kind)) for kind in ("box", "object", "class")]
    assert sums == pytest.approx([0.305267, 0.440179, 0.118013], abs=1e-4)


def fcos_output(seed, images):
    logits, sides, quality = (
        fixed.maps(images, 3, seed, -5, 2),
        fixed.maps(images, 4, seed + 1, 0, 1.5),
        fixed.maps(images, 1, seed + 2),
    )
    points, strides = grid(logits, [8, 16, 32])
    boxes = from_distances(points, per_location(sides).exp() * strides[:, None])
    return Dense(per_location(logits), boxes, per_location(quality)[..., 0], points, strides)


def test_the_supervised_losses_are_those_of_hts_release():
    detector = tiny.detector({"fcos.first_range": 64, "fcos.center_radius": 0}, "abc")
    detector.dense = lambda features: fcos_output(30, 2)
    terms = values(detector.loss(None, view(fixed.labelled(2, 6, 3))))
    assert terms == pytest.approx({"class": 1.466773, "box": 1.464480, "iou": 0.995518}, abs=1e-4)


def test_the_target_losses_are_those_of_hts_release():
    method, images = (
        tiny.method({"ht.top": 0.05, "ht.target_weight": 1, "ht.uhl_weight": 1}, "abc"),
        view(fixed.labelled(1, 2)),
    )
    method.student.dense, method.teacher.dense = lambda _: fcos_output(10, 1), lambda _: fcos_output(20, 1)
    terms = {
        name: value for name, value in values(method(Batch(images, images, images), 1.0)).items() if "target" in name
    }
    released = {"uhl": 0.277757, "class": 4 * 22.355997, "box": 0.395463, "iou": 0.603727}
    assert terms == pytest.approx({f"target/{name}": value for name, value in released.items()}, abs=1e-4)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("coco", (58.71451, 26.66076)),  # pycocotools
        ("voc07", (57.17082, 26.53826)),  # `voc_eval` in HT's release
        ("voc", (58.48444, 26.54842)),
        ("yolov5", (64.89751, 31.48942)),  # `ap_per_class` in VT's release
    ],
)
def test_each_ap_rule_matches_its_reference(rule, expected, tmp_path):
    images = [[part.numpy() for part in parts] for parts in fixed.detections()]
    for order in ([0, 1, 2], [2, 0, 1]):  # the order of the classes is immaterial
        new = np.array(order)
        rows = [tiny.row(Image.new("RGB", (9, 9)), truth, new[labels]) for truth, labels, *_ in images]
        found = [Found(boxes, new[labels], scores) for *_, boxes, labels, scores in images]
        scores = average_precision(found, Dataset(tiny.shards(tmp_path / str(order), rows, "abc")), "abc", rule)
        assert (scores["ap50"], scores["ap"]) == pytest.approx(expected, abs=1e-3)
        assert (scores["rule"], scores["network"]) == (rule, "teacher")

"""Which model a run hands over, and starting from an earlier one."""

from dataclasses import replace

import pytest
import torch

import tiny
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.detectors.store import load_model, save_model
from crossteach_trainers.engine.events import Delivered, Scored
from crossteach_trainers.engine.run import Run
from crossteach_trainers.engine.selection import choose
from tiny import TRAINED

# Every location becomes a pseudo-label, and the student learns little else.
FLOOD = {"method": "mean-teacher", "pseudo.threshold": 0.0, "pseudo.weight": 50.0, "adapt.lr": 0.05, "adapt.steps": 12}


def weights(path):
    return load_model(path).detector.state_dict()


def test_the_final_teacher_stands_unless_another_is_clearly_better():
    burn_in, teacher, final = Scored("burn_in", 0, {}, 30), Scored("teacher", 5, {}, 50), Scored("final", 9, {}, 49.5)
    assert choose(final, [burn_in, teacher])[0] is final
    assert choose(replace(final, estimate=40), [burn_in, teacher])[0] is teacher
    assert choose(replace(final, estimate=3), [burn_in])[0] is burn_in


def test_a_collapse_is_caught_whatever_the_target_labels_say(data, cache, tmp_path):
    rows = [Dataset(data["target_val"])[i] for i in range(5)]
    scrambled = tiny.shards(tmp_path / "scrambled", [row._replace(labels=1 - row.labels) for row in rows])
    ends = []
    for name, ref in (("true", data["target_val"]), ("false", scrambled), ("none", None)):
        *_, final, delivered = Run(tiny.job(data, tmp_path / name, TRAINED | FLOOD, cache, target_val=ref)).events()
        ends.append((delivered.row, delivered.estimate, delivered.reason))
        assert tiny.same(
            weights(tmp_path / name / "model.safetensors"), weights(tmp_path / name / f"{delivered.row}.safetensors")
        )
        if name == "true":
            assert delivered.scores["target_val"]["ap50"] > final.scores["target_val"]["ap50"] + 20
    assert ends[0] == ends[1] == ends[2]
    assert (tmp_path / "true" / "final.safetensors").exists()


def test_a_paper_recipe_delivers_even_a_collapsed_teacher(data, cache, tmp_path):
    *_, final, delivered = Run(tiny.job(data, tmp_path, {**TRAINED, **FLOOD, "deliver": "final"}, cache)).events()
    assert (type(delivered), delivered.row, delivered.scores) == (Delivered, "final", final.scores)


@pytest.mark.parametrize("name", ["fcos", "yolo", "yolov5", "faster-rcnn"])
def test_an_earlier_model_keeps_its_classes_by_name(name, data, tmp_path):
    old = tiny.detector({"detector": name}, ("bus", "car")).eval()
    for layer in old.class_outputs():
        layer.weight.data.normal_(std=0.3)
    save_model(file := tmp_path / "old.safetensors", old)
    swapped, wider = (
        tiny.detector({"detector": name, "model.weights": str(file), "seed": 5}, classes).eval()
        for classes in (("Car", "bus"), ("van", "car", "bus"))
    )
    view = tiny.batch(data, tiny.config()).source
    with torch.no_grad():
        before, after = (each.candidates(each.features(view.images), view.extent, 1) for each in (old, swapped))
    torch.testing.assert_close(
        (after.xyxy, after.scores, 1 - after.labels), (before.xyxy, before.scores, before.labels)
    )
    for (first, known), (second, keys) in zip(old.class_outputs().items(), wider.class_outputs().items(), strict=True):
        assert len(keys) == len(second.weight) > len(known)
        assert torch.equal(first.weight, second.weight[[keys.index(key) for key in known]])

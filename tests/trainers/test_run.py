"""Whole runs in one process: what they report, and that they repeat, resume and fail as they should."""

import gc
import math
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

import tiny
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.data.images import open_image, to_rgb
from crossteach_trainers.detectors.store import load_model, save_model
from crossteach_trainers.engine.events import Notice, Progress, Saved, Scored
from crossteach_trainers.engine.loop import train_stage
from crossteach_trainers.engine.run import Run
from crossteach_trainers.errors import Stopped, TrainingError
from crossteach_trainers.tensor_files import read_tensors


def finish(job):
    events = list(Run(job).events())
    name = "model" if events[-1].row == "final" else "final"
    return events, load_model(Path(job.out, f"{name}.safetensors")).detector.state_dict()


@pytest.fixture(scope="module")
def usual(data, tmp_path_factory):
    """The folder and the weights of a run with no setting changed."""
    folder = tmp_path_factory.mktemp("usual")
    return folder, finish(tiny.job(data, folder))[1]


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


def curves(events):
    return {e.step: (e.metrics["loss/total"], e.class_metrics) for e in of(Progress, events)}


@pytest.mark.parametrize(("method", "rows"), [("vt", [4, 4, 8]), ("oracle", [4, 4, 8]), ("source-only", [4, 8, 8])])
def test_a_run_scores_target_statistics_on_its_last_source_weights(method, rows, data, tmp_path):
    events, _ = finish(tiny.job(data, tmp_path, {"method": method}))
    assert [(e.row, e.step) for e in of(Scored, events)] == list(
        zip(["burn_in", "target_bn", "final"], rows, strict=True)
    )
    assert all(set(e.scores) == {"source_val", "target_val"} for e in of(Scored, events))
    assert [path.name for path in sorted((tmp_path / "checkpoints").iterdir())] == [
        "adapt-00000002.safetensors",
        "adapt-00000004.safetensors",
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "vt", "detector": "yolo", "vt.alpha": 0.9},
        {"method": "ht", "run.precision": "bf16", "optimizer.name": "sgd"},
        {"method": "bridge", "adapt.batch_norm": "auto", **tiny.MUON},
    ],
    ids=["vt", "ht", "bridge"],
)
def test_stopped_and_resumed_is_uninterrupted_bit_for_bit(changes, data, tmp_path):
    whole, weights = finish(tiny.job(data, tmp_path / "whole", changes))
    job, seen = tiny.job(data, tmp_path / "parts", changes), []
    for stop in (2, 4, 6):  # within burn-in, at its end, and within adaptation
        for event in Run(job).events():
            seen.append(event)
            if isinstance(event, Saved) and event.step == stop:
                break
    rest, resumed = finish(job)
    assert tiny.same(weights, resumed)
    assert [event.step for event in of(Progress, seen + rest)] == [2, 4, 6, 8]
    assert curves(seen + rest) == curves(whole)


def test_a_run_that_is_asked_to_stop_saves_that_step(usual, data, tmp_path):
    job, events, asked = tiny.job(data, tmp_path), [], iter([False] * 6 + [True])
    with pytest.raises(Stopped):
        events.extend(Run(job, lambda: next(asked)).events())
    assert (type(events[-1]), events[-1].step) == (Saved, 7)
    assert tiny.same(usual[1], finish(job)[1])


@pytest.mark.parametrize("damage", [lambda whole: whole[:5000], lambda whole: whole[:-900] + b"bit" + whole[-897:]])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, usual, data, tmp_path):
    shutil.copytree(usual[0], tmp_path, dirs_exist_ok=True)
    newest = tmp_path / "checkpoints" / "adapt-00000004.safetensors"
    newest.write_bytes(damage(newest.read_bytes()))
    events, again = finish(tiny.job(data, tmp_path))
    assert [event.step for event in of(Progress, events)] == [8]
    assert tiny.same(usual[1], again)


def test_the_seed_alone_decides_the_weights(usual, data, tmp_path):
    torch.manual_seed(99)
    same, other = (finish(tiny.job(data, tmp_path / str(seed), {"seed": seed}))[1] for seed in (0, 1))
    assert tiny.same(usual[1], same)
    assert not tiny.same(usual[1], other)


def test_target_validation_labels_change_nothing_but_scores(data, tmp_path):
    rows = [Dataset(data["target_val"])[i] for i in range(5)]
    scrambled = tiny.shards(
        tmp_path / "scrambled", [row._replace(labels=1 - row.labels, boxes=row.boxes / 2) for row in rows]
    )
    changes = {"method": "vt", "pseudo.threshold": None, "run.evaluate_every": 2}
    refs = (data["target_val"], scrambled, None)
    first, *others = (
        finish(tiny.job(data, tmp_path / str(i), changes, target_val=ref))[1] for i, ref in enumerate(refs)
    )
    assert all(tiny.same(first, other) for other in others)


def test_burn_in_is_shared_until_something_it_depends_on_changes(usual, data, tmp_path):
    def burns_in(name, changes, **refs):
        events = Run(tiny.job(data, tmp_path / name, changes, tmp_path / "cache", **refs)).events()
        return next(event for event in events if isinstance(event, Progress)).stage == "burn_in"

    first, _ = finish(tiny.job(data, tmp_path / "first", {}, tmp_path / "cache"))
    assert of(Progress, first)[0].stage == "burn_in"
    assert not burns_in("shared", {"method": "vt", "adapt.lr": 0.1}, target=replace(data["source_val"], labels=None))
    assert burns_in("other-rate", {"burn_in.lr": 0.1})
    assert burns_in("other-data", {}, source=data["target"])
    _, cached = finish(tiny.job(data, tmp_path / "cached", {}, tmp_path / "cache"))
    assert tiny.same(cached, usual[1])


def test_adaptation_starts_both_networks_from_the_burn_in(data, tmp_path):
    changes = {"adapt.steps": 1, "adapt.lr": 1e-30, "adapt.batch_norm": "frozen"}
    finish(tiny.job(data, tmp_path, changes))
    tensors, _ = read_tensors(tmp_path / "checkpoints" / "adapt-00000001.safetensors", "checkpoint", 2)
    for name, value in load_model(tmp_path / "burn_in.safetensors").detector.state_dict().items():
        assert torch.equal(tensors[f"method/teacher.{name}"], value)
        assert torch.equal(tensors[f"method/student.{name}"], value)


def poisoned(method, steps):
    """Make the source class term NaN at these steps."""

    def poison(module, inputs, terms):
        if round(inputs[1] * method.stage.steps) in steps:
            terms["source/class"] = terms["source/class"]._replace(total=terms["source/class"].total * math.nan)

    method.register_forward_hook(poison)
    return method


def test_one_bad_step_is_skipped_and_several_stop_the_run(data, tmp_path):
    method, events = poisoned(tiny.method({"adapt.steps": 20}), {2, *range(5, 20)}), []
    with pytest.raises(TrainingError, match="adapt step 9: source/class"):
        events.extend(train_stage("adapt", method, tiny.steps(data, method.config), tiny.CPU, tmp_path))
    assert of(Notice, events)[0].text.startswith("Skipped adapt step 2")
    tensors, _ = read_tensors(max(tmp_path.iterdir()), "checkpoint", 2)
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_a_starved_run_says_so_while_it_runs(data, tmp_path):
    method = tiny.method({"method": "vt", "pseudo.threshold": 1.0, "adapt.steps": 999, "run.checkpoint_every": 999})
    for event in train_stage("adapt", method, tiny.steps(data, method.config), tiny.CPU, tmp_path):
        if isinstance(event, Notice):
            break
        progress = event
    assert "No pseudo-labels" in event.text
    assert (progress.step, progress.class_metrics["pseudo_labels"]) == (30, [0, 0])


def test_default_thresholds_feed_a_barely_trained_detector(data, tmp_path):
    changes = {
        "method": "vt",
        "detector": "yolo",
        "pseudo.threshold": None,
        "burn_in.steps": 60,
        "burn_in.lr": 5e-3,
        "run.checkpoint_every": 99,
    }
    events, _ = finish(tiny.job(data, tmp_path, changes))
    last = of(Progress, events)[-1]
    assert max(last.class_metrics["threshold"]) < 0.5
    assert last.metrics["pseudo_labels_per_image"] > 0


def test_memory_levels_off(data, tmp_path):
    method = tiny.method({"method": "vt", "adapt.steps": 60, "run.log_every": 20, "run.checkpoint_every": 20})
    tensors, resident = [], []
    for event in train_stage("adapt", method, tiny.steps(data, method.config), tiny.CPU, tmp_path):
        if isinstance(event, Saved):
            gc.collect()
            tensors.append(sum(type(thing) is torch.Tensor for thing in gc.get_objects()))
            resident.append(psutil.Process().memory_info().rss)
    assert np.ptp(tensors) == 0
    assert resident[2] - resident[1] < 13 << 20


def test_the_trainers_import_neither_the_platform_nor_ray_nor_mlflow():
    script = """
import importlib, pkgutil, sys, crossteach_trainers as package
names = [module.name for module in pkgutil.walk_packages(package.__path__, "crossteach_trainers.")]
[importlib.import_module(name) for name in names if "ultralytics" not in name]
assert "ultralytics" not in sys.modules
[importlib.import_module(name) for name in names]
print(len(names) > 30, sorted({"crossteach", "ray", "mlflow"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True []\n"


def test_vts_burn_in_can_train_the_discriminators_and_hand_them_on(data, tmp_path):
    changes = {"method": "vt", "vt.align_burn_in": True, "adapt.steps": 1, "adapt.lr": 1e-30}
    events, _ = finish(tiny.job(data, tmp_path, changes))
    assert "loss/align_target/instance_8" in of(Progress, events)[0].metrics
    tensors, _ = read_tensors(tmp_path / "checkpoints" / "adapt-00000001.safetensors", "checkpoint", 2)
    extra = load_model(tmp_path / "burn_in.safetensors").extra
    assert len(extra) == 24
    assert all(torch.equal(tensors[f"method/{name}"], value) for name, value in extra.items())


def test_the_papers_oracle_is_source_only_on_the_target(data, tmp_path):
    _, oracle = finish(
        tiny.job(data, tmp_path / "a", {"method": "oracle", "oracle.with_source": False, "detector": "yolov5"})
    )
    _, plain = finish(
        tiny.job(data, tmp_path / "b", {"method": "source-only", "detector": "yolov5"}, source=data["target"])
    )
    assert tiny.same(oracle, plain)


@pytest.mark.parametrize(("gain", "choice"), [(0.15, "target"), (None, "mixed")])
def test_auto_takes_the_targets_statistics_only_where_they_help(gain, choice, data, cache, tmp_path):
    """A dimmed copy of the source needs them. Images that are mostly object are distorted by them."""

    def shifted(row):
        image = to_rgb(open_image(row.image))
        return tiny.row(image.point(lambda value: value * gain) if gain else crowded(image, row.boxes[0]))

    def crowded(image, box):
        tile = image.crop((box + np.array([-2, -2, 2, 2])).tolist())
        return Image.fromarray(np.tile(np.asarray(tile), (4, 4, 1))[:96, :96])

    target = tiny.shards(tmp_path / "target", map(shifted, tiny.scenes(8, 9)))
    changes = {"burn_in.steps": 150, "adapt.steps": 1, "adapt.batch_norm": "auto", "adapt.target_zoom": 1}
    job = tiny.job(data, tmp_path, tiny.TRAINED | changes, cache, target=replace(target, labels=None))
    assert [event.chosen for event in of(Notice, finish(job)[0]) if event.chosen] == [{"adapt.batch_norm": choice}]


def test_pretrained_early_layers_are_fixed_in_the_stage_that_asks(data, tmp_path):
    start = tiny.detector()
    start.spec = replace(start.spec, origin="a published model")
    save_model(tmp_path / "start.safetensors", start)
    _, final = finish(tiny.job(data, tmp_path, {"burn_in.freeze_stride": 4}))
    first, burn_in = start.state_dict(), load_model(tmp_path / "burn_in.safetensors").detector.state_dict()
    early, late = (f"backbone.network.layer{number}.0.conv1.weight" for number in (1, 2))
    assert [torch.equal(first[early], burn_in[early]), torch.equal(first[late], burn_in[late])] == [True, False]
    assert not torch.equal(first[early], final[early])

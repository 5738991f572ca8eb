"""A target from a camera on its side, or upside down."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import tiny
from crossteach_trainers.data.turning import TURNS, turned, turned_boxes
from crossteach_trainers.detectors.store import load_model
from crossteach_trainers.engine import selection
from crossteach_trainers.engine.events import Notice, Scored
from crossteach_trainers.engine.probe import upright_turn
from crossteach_trainers.engine.run import Run
from crossteach_trainers.evaluation.inference import Rows, detect_all
from crossteach_trainers.evaluation.label_free import LabelFreeScore
from crossteach_trainers.evaluation.sizing import Seen


def pixels(row):
    return np.asarray(Image.open(io.BytesIO(row.image)))


@pytest.mark.parametrize(("turn", "box"), [(90, [3, 1, 4, 4]), (180, [6, 3, 9, 4]), (270, [2, 6, 3, 9])])
def test_a_box_turns_with_its_pixels(turn, box):
    image = np.zeros((6, 10, 3), np.uint8)
    image[2:3, 1:4] = 255
    row = turned(tiny.row(Image.fromarray(image), [[1, 2, 4, 3]], [0]), turn)
    assert row.boxes.tolist() == [box] == [list(Image.fromarray(pixels(row)).getbbox())]
    assert pixels(row).shape[:2] == (row.height, row.width)
    assert turned_boxes(torch.tensor(box), row.width, row.height, -turn).tolist() == [1, 2, 4, 3]


@pytest.mark.parametrize("turn", TURNS[1:])
def test_a_model_that_turns_finds_the_same_boxes_in_the_cameras_pixels(turn):
    detector, upright = tiny.detector().eval(), Rows(tiny.scenes(3, 0))
    found = detect_all(detector.turned(turn), Rows(turned(row, 360 - turn) for row in upright), tiny.CPU)
    for row, plain, boxes in zip(upright, detect_all(detector, upright, tiny.CPU), found, strict=True):
        assert len(plain.scores) and np.array_equal(boxes.scores, plain.scores)
        assert np.allclose(boxes.xyxy, turned(row._replace(boxes=plain.xyxy), 360 - turn).boxes)


def run(data, folder, rows, settings, cache=None):
    target = tiny.shards(folder / "data", rows)
    events = list(Run(tiny.job(data, folder, settings, cache, target=target.unlabelled(), target_val=target)).events())
    chosen = {key: value for event in events if isinstance(event, Notice) for key, value in event.chosen.items()}
    rows = {event.row: event for event in events if isinstance(event, Scored)}
    return chosen, rows, load_model(folder / "model.safetensors").detector


def test_a_run_that_turns_its_target_is_the_run_on_upright_images(data, tmp_path):
    wide = list(tiny.scenes(12, 7))[1::3]
    settings = {"method": "bridge", "adapt.batch_norm": "mixed"}
    _, plain, expected = run(data, tmp_path / "upright", wide, settings)
    _, rows, model = run(data, tmp_path, (turned(row, 270) for row in wide), {**settings, "adapt.target_turn": 90})
    assert model.spec.turn == 90 and tiny.same(tiny.snapshot(model), tiny.snapshot(expected))
    for row, twin in (("target_turn", "burn_in"), ("target_bn", "target_bn"), ("final", "final")):
        assert rows[row].scores == plain[twin].scores
    upright, sideways = (LabelFreeScore([turned(row, turn) for row in wide], wide, 64) for turn in (0, 270))
    sideways.restyled = upright.restyled  # whose grain has a direction
    assert sideways(model, tiny.CPU) == upright(expected, tiny.CPU) > 0


@pytest.mark.parametrize(("row", "turn"), [("burn_in", 0), ("target_turn", 180), ("target_zoom", 180)])
def test_an_earlier_model_is_delivered_as_it_was_scored(row, turn, data, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "merit", lambda scored: 50.0 * (scored.row == row))
    *_, model = run(data, tmp_path, tiny.scenes(4, 7), {"adapt.target_turn": 180, "adapt.target_zoom": 1.5})
    assert (model.spec.turn, model.spec.size) == (turn, 96 if row == "target_zoom" else 64)


def test_source_only_is_also_scored_on_upright_images_and_turns_none(data, tmp_path):
    _, rows, model = run(data, tmp_path, tiny.scenes(4, 7), {"method": "source-only", "adapt.target_turn": 90})
    assert (list(rows)[-3:], model.spec.turn) == (["target_turn", "target_bn", "final"], 0)


@pytest.mark.parametrize(
    ("confidence", "turn"),
    [
        ([0.046, 0.304, 0.061, 0.056], 90),
        ([0.035, 0.006, 0.109, 0.014], 180),
        ([1.22, 2.59, 1.17, 2.63], 0),  # of upright images with stripes
        ([0.03, 0.48, 0.38, 0.81], 270),
        ([1, 1.9, 1, 1], 0),
        ([3, 1, 1, 1], 0),
        ([0, 0, 0, 0], 0),
    ],
)
def test_a_turn_must_double_the_confidence_and_lead_every_other(confidence, turn):
    seen = [Seen(np.full(40, value), np.zeros(50, int), np.zeros(50)) for value in confidence]
    assert upright_turn(dict(zip(TURNS, seen, strict=True))) == turn


def lamps(count, seed, fallen):
    """An object is bright above and dark below. One that has fallen over is none."""
    random = np.random.default_rng(seed)
    lamp = np.repeat([255, 0], 28 * 14 * 3).reshape(28, 28, 3)
    for number in range(count):
        image, (x, y, u, v) = random.integers(100, 156, (64, 64, 3), np.uint8), random.integers(0, (4, 36, 4, 36))
        image[y : y + 28, x : x + 28] = lamp
        if fallen:
            image[v : v + 28, 32 + u : 60 + u] = np.rot90(lamp, 1 + number % 3)
        yield tiny.row(Image.fromarray(image), [[x, y, x + 28, y + 28]], [0], name=f"{number}.png")


def test_the_turn_is_found_without_labels_and_an_upright_target_is_left_alone(cache, tmp_path):
    names = "source", "source_val"
    data = {name: tiny.shards(tmp_path / name, lamps(24, seed, True)) for seed, name in enumerate(names)}
    data["target"], settings = data["source"], {**tiny.TRAINED, "burn_in.steps": 80, "adapt.steps": 1}
    for turn in (0, 270):
        target = (turned(row, -turn % 360) for row in lamps(24, 7, False))
        chosen, rows, model = run(data, tmp_path / str(turn), target, settings, cache)
        assert (model.spec.turn, chosen.get("adapt.target_turn")) == (turn, "270" if turn else None)
    before, after = (rows[row].scores["target_val"]["ap50"] for row in ("burn_in", "target_turn"))
    assert after > before + 40

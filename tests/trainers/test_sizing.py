"""The size at which a run shows the target."""

import io

import numpy as np
import pytest
from PIL import Image

import tiny
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.detectors.store import load_model
from crossteach_trainers.engine.events import Notice, Scored
from crossteach_trainers.engine.run import Run
from crossteach_trainers.evaluation.inference import Found, detect_all
from crossteach_trainers.evaluation.rules import average_precision
from crossteach_trainers.evaluation.sizing import Seen, fitting_zoom

BRIDGE = {**tiny.TRAINED, "method": "bridge"}


def seen(side, confidence=1.0, objects=50):
    return Seen(np.broadcast_to(confidence, 40), np.zeros(objects, int), np.log(np.full(objects, side)))


def test_sizes_are_compared_class_by_class_and_as_the_network_saw_them():
    def found(*boxes):
        labels, widths, heights = np.array(boxes).T
        return Found(np.c_[0 * widths, 0 * widths, widths, heights], labels, np.full(len(boxes), 0.5))

    source = Seen.of([found((0, 10, 10), (0, 10, 10), (1, 50, 200))], [1.0])
    target = Seen.of([found((0, 10, 10), (2, 3, 3)), found(*[(1, 25, 25)] * 2)], [0.5, 2.0])
    assert target.size_beside(source) == pytest.approx(0.5)  # 5 against 10, and 50 against 100
    assert target.confidence.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("target_at", "size"),
    [
        (lambda zoom: seen(10 * zoom, zoom), 448),  # to the limit
        (lambda zoom: seen(14 * zoom, zoom), 352),  # at 448 they would look 1.4 times the source's
        (lambda zoom: seen(10 * zoom, min(zoom, 1.3)), 288),  # after which it gets no surer
        (lambda zoom: seen(20 * zoom, zoom), 224),  # surer, but of objects that were large enough
        (lambda zoom: seen(10 * zoom, zoom, objects=19), 224),
        (lambda zoom: seen(10 * zoom, 1 + 30 * abs(zoom - 1) * (np.arange(40) == 0)), 224),  # one image is noise
        (lambda zoom: seen(30 * zoom, 1 / zoom), 192),  # at 128 they would look smaller than the source's
        (lambda zoom: seen(90 * zoom, 1 / zoom), 128),
        (lambda zoom: seen(10 * zoom, 0.0, objects=0), 224),
    ],
)
def test_the_size_moves_only_while_both_signs_agree(target_at, size):
    assert 224 * fitting_zoom(seen(20), target_at, 224) == pytest.approx(size)


def test_objects_of_the_sources_size_are_not_enlarged_by_a_small_first_step():
    assert fitting_zoom(seen(20), lambda zoom: seen(19.9 * zoom, zoom), 160) == 1  # the step is to 192


def from_afar(rows):
    """Four of each image in one."""
    for row in rows:
        tiled = np.tile(Image.open(io.BytesIO(row.image)), (2, 2, 1))
        boxes = [row.boxes + np.array([x, y, x, y]) for x in (0, row.width) for y in (0, row.height)]
        yield tiny.row(Image.fromarray(tiled), boxes, np.tile(row.labels, 4), name=row.name)


def test_a_distant_target_is_enlarged_and_one_like_the_source_is_not(data, cache, tmp_path):
    runs = {}
    for name, rows in (("near", tiny.scenes(20, 7)), ("far", from_afar(tiny.scenes(20, 7)))):
        target = tiny.shards(tmp_path / f"{name}-data", rows)
        job = tiny.job(data, tmp_path / name, BRIDGE, cache, target=target.unlabelled(), target_val=target)
        runs[name] = events = list(Run(job).events())
    assert load_model(tmp_path / "near" / "model.safetensors").detector.spec.size == 64
    assert not any("adapt.target_zoom" in event.chosen for event in runs["near"] if isinstance(event, Notice))

    model = load_model(tmp_path / "far" / "model.safetensors").detector
    assert (model.spec.size, model.spec.zoom, model.zoomed(1).spec.size) == (128, 2, 64)
    rows = {event.row: event.scores for event in events if isinstance(event, Scored)}
    assert rows["target_zoom"]["source_val"] == rows["burn_in"]["source_val"]
    assert rows["target_zoom"]["target_val"]["ap50"] > rows["burn_in"]["target_val"]["ap50"] + 20
    scores = average_precision(detect_all(model, Dataset(target), tiny.CPU), Dataset(target), tiny.CLASSES, "coco")
    assert scores == events[-1].scores["target_val"]


def test_source_only_is_also_scored_at_the_targets_size_and_keeps_its_own(data, tmp_path):
    events = list(Run(tiny.job(data, tmp_path, {"method": "source-only", "adapt.target_zoom": 1.4})).events())
    assert [(e.row, e.step) for e in events if isinstance(e, Scored)][-2:] == [("target_zoom", 8), ("final", 8)]
    assert load_model(tmp_path / "model.safetensors").detector.spec.size == 64


def test_a_given_zoom_enlarges_the_targets_boxes_in_training_and_not_the_canvas(data, tmp_path):
    def batch(zoom):
        run = Run(tiny.job(data, tmp_path, {"method": "oracle", "data.zoom": [1, 1]}))
        stage = run.config.adapt
        _, steps = run._stage(run.kind, tiny.detector(), stage, tiny.Purpose.SOURCE, tiny.ScoreScale(), zoom)
        return next(steps.batches(range(1), tiny.CPU.device))

    usual, enlarged = batch(1), batch(1.5)
    assert enlarged.target.images.shape == usual.target.images.shape
    assert enlarged.source.images.equal(usual.source.images)
    tallest = [(view.boxes.xyxy[..., 3] - view.boxes.xyxy[..., 1]).max() for view in (usual.target, enlarged.target)]
    assert tallest[1] / tallest[0] == pytest.approx(1.5, rel=0.1)

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tiny
from crossteach_trainers.config import DataConfig, StrongConfig
from crossteach_trainers.data import shards
from crossteach_trainers.data.dataset import DROPPED, Dataset
from crossteach_trainers.data.geometry import Placement, draw_placement, fit, render, training_canvas
from crossteach_trainers.data.strong import Changes, distort, distort_together, draw_changes, gaussian
from crossteach_trainers.errors import UserError
from crossteach_trainers.structures import Boxes, moved

coordinates = st.floats(0, 4000, width=32)
objects = st.lists(
    st.tuples(st.lists(coordinates, min_size=4, max_size=4), st.integers(0, 1), st.booleans()), max_size=5
)


@given(st.lists(st.tuples(st.text(max_size=9), st.binary(max_size=200), objects), min_size=1, max_size=12))
def test_rows_come_back_from_shards_unchanged(tmp_path_factory, images):
    blank = tiny.row(Image.new("RGB", (3, 2)))
    rows = [
        tiny.row(Image.new("RGB", (3, 2)), *(zip(*found, strict=True) if found else ()))._replace(
            name=name, image=content
        )
        for name, content, found in images
    ]
    with pytest.MonkeyPatch.context() as patch:  # several batches and several files
        patch.setattr(shards, "BATCH_BYTES", 150)
        patch.setattr(shards, "SHARD_BYTES", 2500)
        data = Dataset(tiny.shards(tmp_path_factory.mktemp("round-trip"), [*rows, blank]))
    assert len(data) == len(rows) + 1
    for index, written in enumerate(rows):
        assert data[index][:5] == written[:5]
        assert all(np.array_equal(ours, theirs) for ours, theirs in zip(data[index][5:], written[5:], strict=True))


def test_newer_and_damaged_shards_are_refused(tmp_path):
    ref = tiny.shards(tmp_path, tiny.scenes(2, 0))
    file = next(tmp_path.glob("*.arrow"))
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UserError, match="damaged"):
        len(Dataset(ref))
    manifest = tmp_path / shards.MANIFEST
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "crossteach_shards": 99}))
    with pytest.raises(UserError, match="version 99"):
        Dataset(ref)


def test_labels_are_mapped_dropped_or_unread(tmp_path):
    row = tiny.row(Image.new("RGB", (9, 9)), [[0, 0, 1, i + 1] for i in range(4)], [0, 1, 2, -1], [0, 0, 0, 1])
    ref = tiny.shards(tmp_path, [row], "abc")
    boxes, labels, ignored = Dataset(replace(ref, labels=(DROPPED, 0, shards.ANY_CLASS))).labels(0)
    assert (boxes[:, 3].tolist(), labels.tolist(), ignored.tolist()) == ([2, 3, 4], [0, -1, -1], [False, True, True])
    assert len(Dataset(replace(ref, labels=None))[0].boxes) == 0


def test_the_held_out_part_is_a_tenth_and_keeps_copies_together(tmp_path):
    rows = list(tiny.scenes(30, 0))
    ref = tiny.shards(tmp_path, rows + rows)
    held, rest = (Dataset(replace(ref, part=part)).column("digest") for part in ("held-out", "rest"))
    assert (len(held), len(rest)) == (6, 54)
    assert not set(held) & set(rest)


@given(st.integers(0, 10_000))
def test_boxes_stay_on_their_objects(seed):
    image = Image.new("RGB", (150, 100))
    image.paste("white", (30, 20, 70, 80))
    row = tiny.row(image, [[30, 20, 70, 80]], [1])
    view = render([row], [draw_placement(row, (96, 64), DataConfig(size=96), np.random.default_rng(seed))], (96, 64))
    ys, xs = torch.nonzero(view.images[0, 0] > 160, as_tuple=True)
    drawn = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).tolist()
    assert view.boxes.valid.sum() == 1
    assert view.boxes.xyxy[0, 0].tolist() == pytest.approx(drawn, abs=1.01)


def test_a_box_mostly_off_the_canvas_is_ignored_not_background():
    row = tiny.row(Image.new("RGB", (100, 100)), [[0, 0, 40, 40], [0, 0, 20, 20], [50, 50, 60, 60]], [0, 0, 1])
    view = render([row], [Placement(100, 100, left=-36)], (64, 64))
    assert view.boxes.xyxy[view.boxes.valid].tolist() == [[14, 50, 24, 60]]
    assert view.ignored.xyxy[view.ignored.valid].tolist() == [[0, 0, 4, 40]]


@pytest.mark.parametrize(("count", "slots"), [(0, 8), (8, 8), (9, 16), (700, 1024)])
def test_padding_drops_no_box(count, slots):
    padded = Boxes.pad([np.ones((count, 4), np.float32), np.ones((0, 4), np.float32)], [np.ones(count), np.ones(0)])
    assert padded.valid.shape == (2, slots)
    assert padded.valid.sum(1).tolist() == [count, 0]


def test_wide_images_get_a_wide_canvas():
    assert training_canvas(np.array([[2048, 1024]] * 9 + [[500, 500]]), DataConfig(size=640)) == (640, 320)


def distorted(images, **settings):
    config = StrongConfig(**{"jitter": 0, "grey": 0, "blur": 0, "erase": (), **settings})
    changes = draw_changes(range(len(images)), images.shape[2:0:-1], config)
    return distort(torch.from_numpy(images).permute(0, 3, 1, 2), changes).permute(0, 2, 3, 1).numpy()


def test_the_strong_view_does_what_is_drawn_and_per_image():
    images = np.random.default_rng(0).integers(256, size=(1, 32, 48, 3), dtype=np.uint8).repeat(3, 0)
    before = images.copy()
    assert np.array_equal(distorted(images), images)
    assert np.abs(distorted(images, grey=1) - (images @ [0.299, 0.587, 0.114])[..., None]).max() < 0.51
    assert distorted(images, blur=1).std((1, 2, 3)).min() < 0.5 * images.std()
    erased = (distorted(images, erase=(1.0,)) != images).any(3).mean((1, 2))
    assert ((erased > 0.01) & (erased < 0.13)).all()
    for setting in ({"jitter": 1}, {"blur": 1}, {"erase": (1.0,)}):
        first, second, _ = distorted(images, **setting)
        assert not np.array_equal(first, second)
    assert np.array_equal(images, before)


@pytest.mark.parametrize("way", [distort, distort_together])
def test_the_blur_is_gaussian(way):
    """With σ = 1 the taps are 0.054, 0.244 and 0.403, so a line of 200 spreads to 11, 49 and 81."""
    line = torch.zeros(1, 3, 9, 9, dtype=torch.uint8)
    line[..., 4] = 200
    blur = Changes(torch.eye(4, 3)[None], torch.from_numpy(gaussian(1.0, 2.0))[None], torch.zeros(1, 0, 4))
    assert way(line, blur)[0, 0, 0].tolist() == [0, 0, 11, 49, 81, 49, 11, 0, 0]
    assert torch.equal(way(line.mT, blur), way(line, blur).mT)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=tiny.needs_gpu)])
def test_the_strong_view_is_the_same_for_a_whole_batch_at_once(device):
    images = torch.from_numpy(np.random.default_rng(0).integers(256, size=(40, 3, 32, 48), dtype=np.uint8))
    changes = draw_changes(range(40), (48, 32), StrongConfig())
    together = distort_together(images.to(device), moved(changes, torch.device(device))).cpu()
    assert (together.int() - distort(images, changes).int()).abs().max() <= 1


def test_workers_share_one_global_batch(data):
    settings = tiny.config({"data.batch": 5})
    whole = tiny.batch(data, settings, step=3)
    for rank in range(2):
        part = next(tiny.steps(data, settings, rank, 2).batches(range(3, 4), tiny.CPU.device))
        for ours, theirs in zip(part, whole, strict=True):
            torch.testing.assert_close(ours.images, theirs.images[rank::2])
    assert torch.equal(whole.target.boxes.xyxy, whole.weak_target.boxes.xyxy)
    assert not torch.equal(whole.target.images, whole.weak_target.images)


def test_loader_processes_give_the_same_batches(data):
    steps = tiny.steps(data, tiny.config({"data.source_view": "both"}))
    here, there = (list(steps.batches(range(2), tiny.CPU.device, processes)) for processes in (0, 1))
    assert len(here[0].source.images) == 8
    assert all(torch.equal(a.source.images, b.source.images) for a, b in zip(here, there, strict=True))


def test_a_short_side_is_reached_unless_the_longer_is_capped():
    assert fit(1280, 720, 1333, 600)[:2] == (1067, 600)
    assert [fit(2048, 1024, 1333, 800, zoom)[:2] for zoom in (0.8, 1)] == [(1280, 640), (1333, 666)]

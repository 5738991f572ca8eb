"""The default method's two views, and its loss."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import tiny
from crossteach_trainers.detectors import DETECTORS
from crossteach_trainers.engine.events import Progress, Saved
from crossteach_trainers.engine.run import Run
from crossteach_trainers.methods.empty_images import EmptyImages
from crossteach_trainers.ops.style import restyle
from crossteach_trainers.ops.warp import warp
from crossteach_trainers.structures import View, map_tensors
from crossteach_trainers.tensor_files import read_tensors, write_tensors

SEED = torch.tensor([7])


def noise(seed, *size):
    return torch.randn(1, 3, *size, generator=torch.Generator().manual_seed(seed))


def square(low=0.3, high=0.7):
    image = torch.full((1, 3, 64, 64), low)
    image[..., 16:40, 8:32] = high
    return image


def roughness(images):
    return images.diff().std().item()


def test_an_image_in_its_own_style_is_unchanged():
    image = 0.5 + 0.1 * noise(0, 64, 96)
    torch.testing.assert_close(restyle(image, image, SEED), image, atol=2e-3, rtol=0)


def test_fog_is_carried_over_and_the_partners_objects_are_not():
    foggy = square(0.7, 0.8).flip(2, 3)
    torch.testing.assert_close(restyle(square(), foggy, SEED), square(0.7, 0.8), atol=2e-3, rtol=0)


def test_a_grey_partner_takes_the_colour_away():
    restyled = restyle(0.5 + 0.1 * noise(0, 64, 64), square(), SEED)
    assert restyled.std(1).max() < 0.01


def test_grain_and_blur_are_carried_over_from_a_partner_of_any_size():
    grainy = 0.5 + 0.05 * noise(1, 32, 96)
    assert roughness(restyle(square(), grainy, SEED)) == pytest.approx(roughness(grainy), rel=0.15)
    blurred = F.avg_pool2d(0.5 + 0.2 * noise(2, 68, 68), 5, 1)
    assert roughness(restyle(0.5 + 0.1 * noise(3, 64, 64), blurred, SEED)) < 1.2 * roughness(blurred)


@pytest.mark.parametrize("flat", [0, 1], ids=["image", "partner"])
def test_a_flat_image_gives_a_finite_one(flat):
    pair = [square(), square()]
    pair[flat] = torch.zeros(1, 3, 64, 64)
    assert restyle(*pair, SEED).isfinite().all()


def view_of(image, *boxes):
    none = tiny.boxes([[0, 0, 0, 0]]).where(torch.tensor(False))
    fields = {"images": image, "extent": torch.tensor([[0.0, 0, 64, 48]]), "seeds": SEED}
    return View(**fields, boxes=tiny.boxes(list(boxes)), ignored=none)


def test_a_warp_by_hand():
    view = view_of(square(), [24, 20, 36, 40], [0, 0, 18, 18])
    moved = warp(view, torch.tensor([2.0]), torch.tensor([True]))
    assert moved.boxes.xyxy[moved.boxes.valid].tolist() == [[24, 8, 48, 48]]
    assert moved.ignored.xyxy[moved.ignored.valid].tolist() == [[60, 0, 64, 4]]  # 16 of its 1,296 pixels show
    assert warp(view, torch.tensor([0.5]), torch.tensor([False])).extent.tolist() == [[16, 16, 48, 40]]


@given(st.floats(0.5, 2), st.booleans())
def test_a_box_stays_on_its_object_under_any_warp(zoom, mirror):
    moved = warp(view_of(square(), [8, 16, 32, 40]), torch.tensor([zoom]), torch.tensor([mirror]))
    rows, columns = (moved.images[0, 0] > 0.5).nonzero().T
    outline = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).float()
    torch.testing.assert_close(moved.boxes.xyxy[0, 0], outline, atol=0.6, rtol=0)


@pytest.mark.parametrize(("chance", "changed"), [(0, False), (1, True)])
def test_the_source_is_restyled_by_chance_and_keeps_its_boxes(chance, changed, data):
    method = tiny.method({"method": "bridge", "bridge.restyle": chance})
    batch = tiny.batch(data, method.config)
    source, _ = method.student_views(batch, 1.0)
    assert (source.images != batch.source.images).flatten(1).any(1).tolist() == [changed] * 4
    assert source.boxes is batch.source.boxes


def test_only_true_labels_teach_where_a_boxs_sides_are(data):
    method = tiny.method({"method": "bridge", "detector": "yolo"})
    terms = method(tiny.batch(data, method.config), 1.0)
    assert set(terms) == {"source/class", "source/box", "source/distance", "target/class"}


@pytest.mark.parametrize("detector", DETECTORS)
def test_an_image_without_a_pseudo_label_is_ignored_at_first_and_then_background(detector, data):
    method = tiny.method({"method": "bridge", "detector": detector, "pseudo.threshold": 1.0, "bridge.zoom": 1})
    method.rule.min_score = 1.0
    method.empty_images.share.fill_(0.5)
    batch = tiny.batch(data, method.config)
    early, late = (
        sum(term.total.item() for name, term in method(batch, progress).items() if name.startswith("target/"))
        for progress in (0.24, 0.25)
    )
    assert early == 0 < late


@pytest.mark.parametrize(("labelled", "background"), [(0, 0), (100, 100), (400, 400), (1500, 500)])
def test_as_many_images_are_background_as_have_a_pseudo_label(labelled, background):
    many = map_tensors(lambda one: one.repeat_interleave(2000, 0), view_of(torch.zeros(1), [0, 0, 9, 9]))
    view = many._replace(boxes=many.boxes.where(torch.arange(2000)[:, None] < labelled), seeds=torch.arange(2000))
    rule = EmptyImages()
    for _ in range(60):
        ignored = rule(view, 1.0).ignored.valid.any(1)
        rule.update(2000)
    assert not ignored[:labelled].any()
    assert (~ignored[labelled:]).sum() == pytest.approx(background, rel=0.2)


def test_a_run_resumes_from_a_checkpoint_of_format_1(data, tmp_path):
    job = tiny.job(data, tmp_path, {"method": "bridge"})
    next(event for event in Run(job).events() if isinstance(event, Saved) and event.step == 6)
    tensors, about = read_tensors(file := tmp_path / "checkpoints" / "adapt-00000002.safetensors", "checkpoint", 2)
    assert tensors.pop("method/empty_images.share") == pytest.approx(0.19)  # two steps, with every image labelled
    write_tensors(file, "checkpoint", 1, tensors, {**about, "format": 1})
    assert [event.step for event in Run(job).events() if isinstance(event, Progress)] == [8]

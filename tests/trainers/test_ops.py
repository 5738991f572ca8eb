"""Each formula against values worked by hand."""

import math

import pytest
import torch
import torchvision.ops
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import MultiScaleRoIAlign

import tiny
from crossteach_trainers.ops import assign, boxes, caps, harmony, losses
from crossteach_trainers.ops.ema import ema_update
from crossteach_trainers.ops.regions import pool_regions
from crossteach_trainers.ops.saliency import reverse_gradient, saliency
from crossteach_trainers.ops.schedules import cosine, ramp
from crossteach_trainers.ops.suppression import suppress
from crossteach_trainers.structures import Boxes, Dense

LN2 = math.log(2)


def logit(values):
    return torch.tensor(values).logit()


def random_boxes(seed, *shape):
    random = torch.Generator().manual_seed(seed)
    corner = torch.rand(*shape, 2, generator=random) * 50
    return torch.cat([corner, corner + 1 + torch.rand(*shape, 2, generator=random) * 40], -1)


def test_overlaps_by_hand():
    a, b = torch.tensor([0.0, 0, 2, 2]), torch.tensor([1.0, 1, 3, 3])
    assert boxes.iou(a, b) == pytest.approx(1 / 7)
    assert boxes.giou(a, b) == pytest.approx(1 / 7 - 2 / 9)
    assert boxes.ciou(a, b) == pytest.approx(1 / 7 - 2 / 18, abs=1e-6)


@given(st.integers(0, 10_000))
def test_overlaps_agree_with_torchvision(seed):
    a, b = random_boxes(seed, 5), random_boxes(seed + 1, 6)
    theirs = torchvision.ops.box_iou, torchvision.ops.generalized_box_iou, torchvision.ops.complete_box_iou
    for ours, reference in zip((boxes.iou, boxes.giou, boxes.ciou), theirs, strict=True):
        torch.testing.assert_close(ours(a[:, None], b[None]), reference(a, b), atol=1e-5, rtol=1e-4)


@given(st.integers(0, 10_000))
def test_suppression_is_torchvisions_for_each_image(seed):
    torch.manual_seed(seed)
    found = Boxes(random_boxes(seed, 3, 30), torch.randint(3, (3, 30)), torch.rand(3, 30), torch.rand(3, 30) < 0.7)
    kept = suppress(found, 0.3, 10)
    for i in range(3):
        xyxy, labels, scores = (part[i][found.valid[i]] for part in found[:3])
        expected = torchvision.ops.batched_nms(xyxy, scores, labels, 0.3)[:10]
        assert torch.equal(kept.xyxy[i][kept.valid[i]], xyxy[expected])


def test_varifocal():
    values = losses.varifocal(logit([0.5, 0.5, 0.8]), torch.tensor([0.8, 0.0, 0.6]))
    positive = -0.6 * (0.6 * math.log(0.8) + 0.4 * math.log(0.2))
    assert values.tolist() == pytest.approx([0.8 * LN2, 0.75 * 0.25 * LN2, positive])


def test_quality_focal():
    values = losses.quality_focal(logit([0.5, 0.3]), torch.tensor([0.9, 0.3]))
    assert values.tolist() == pytest.approx([0.16 * LN2, 0], abs=1e-7)


def test_distribution_focal_splits_between_neighbouring_bins():
    value = losses.distribution_focal(torch.tensor([0.1, 0.2, 0.3, 0.4]).log(), torch.tensor(1.25))
    assert value == pytest.approx(-(0.75 * math.log(0.2) + 0.25 * math.log(0.3)))


def dense(scores, xyxy=None, iou=None):
    count = len(scores)
    corners = torch.tensor([xyxy], dtype=torch.float32) if xyxy else torch.zeros(1, count, 4)
    return Dense(logit([scores]), corners, logit([iou]) if iou else None, torch.zeros(count, 2), torch.ones(count))


def test_harmony_and_its_weight():
    teacher = dense([[0.1, 0.64], [0.81, 0.2]], iou=[0.25, 0.81])
    assert harmony.harmony(teacher, 0.5)[0].tolist() == pytest.approx([0.4, 0.81])
    assert harmony.harmony(teacher, 1.0)[0].tolist() == pytest.approx([0.64, 0.81])
    assert harmony.harmony(teacher._replace(iou_logits=None), 0.5)[0].tolist() == pytest.approx([0.64, 0.81])
    assert harmony.harmony_weight(torch.tensor(0.4)) == pytest.approx(math.exp(-0.6))
    assert harmony.harmony_weight(torch.tensor(0.4), printed_sign=True) == pytest.approx(math.exp(0.6))


def test_s_is_a_share_of_each_picture_and_never_padding():
    h = torch.arange(20.0).repeat(2, 1) / 20
    on_picture = torch.arange(20) < torch.tensor([[20], [10]])
    index, in_s = harmony.top_locations(h, on_picture, 0.2)
    assert [row[mask].tolist() for row, mask in zip(index, in_s, strict=True)] == [[19, 18, 17, 16], [9, 8]]


def test_unsupervised_harmonious_loss():
    # The first two overlap by a half. The third overlaps only the fourth, which is not in S.
    student = dense([[0.5, 0.5]] * 4, [[0, 0, 4, 2], [0, 0, 4, 4], [9, 9, 11, 11], [9, 9, 11, 11]])
    index, labels = torch.arange(4)[None], torch.tensor([[0, 1, 0, 0]])
    term = harmony.unsupervised_harmonious_loss(student, index, torch.tensor([[True, True, True, False]]), labels)
    assert term.count == 2
    assert term.total / term.count == pytest.approx((0.5 * LN2 + 0.1875 * LN2) / 2)
    empty = harmony.unsupervised_harmonious_loss(student, index, torch.zeros(1, 4, dtype=torch.bool), labels)
    assert (empty.total, empty.count) == (0, 0)


def test_caps_follows_the_papers_example():
    found = tiny.boxes([[0, 0, 1, 1]] * 5, [0, 0, 0, 1, 2], [0.81, 0.84, 0.3, 0.22, 0.9])
    found = found.where(torch.tensor([[True, True, True, True, False]]))
    histogram = caps.confidence_histogram(found, 3, 20)
    assert histogram.nonzero().tolist() == [[0, 5], [0, 16], [1, 4]]
    start = torch.full((3,), 0.8)
    moved = caps.move_thresholds(start, histogram, 0.5, right_edge=True)
    assert moved.tolist() == pytest.approx([0.825, 0.525, 0.8])  # Δ is 0.85 and 0.25; the third class has no box
    assert caps.move_thresholds(start, histogram, 1, right_edge=False).tolist() == pytest.approx([0.8, 0.2, 0.8])
    assert caps.select(found, moved).valid.tolist() == [[False, True, False, False, False]]


def test_saliency_is_the_highest_confidence_over_a_point():
    found = tiny.boxes([[0, 0, 4, 4], [2, 0, 8, 4], [0, 0, 99, 99]], scores=[0.9, 0.6, 1.0])
    points = torch.tensor([[1.0, 1], [3, 1], [6, 1], [9, 1]])
    mask = saliency(found.where(torch.tensor([[True, True, False]])), points)
    assert mask[0].tolist() == pytest.approx([0.9, 0.9, 0.6, 0])


def test_reversal_keeps_values_and_negates_gradients():
    features = torch.tensor([2.0, -3.0], requires_grad=True)
    out = reverse_gradient(features, 0.1)
    (out * torch.tensor([1.0, 5.0])).sum().backward()
    assert out.tolist() == [2, -3]
    assert features.grad.tolist() == pytest.approx([-0.1, -0.5])


def test_ema_averages_floats_and_copies_integers():
    averages = [torch.tensor([1.0]), torch.tensor(3)]
    ema_update(averages, [torch.tensor([2.0]), torch.tensor(10)], 0.9)
    assert [average.item() for average in averages] == pytest.approx([1.1, 10])


def test_schedules():
    assert [cosine(0.5, 0.05, at) for at in (0, 0.5, 1)] == pytest.approx([0.5, 0.275, 0.05])
    assert [ramp(0.05, 0.2), ramp(0.9, 0.2), ramp(0, 0)] == [0.25, 1, 1]


def test_fcos_assigns_by_level_then_to_the_smaller_box():
    points, strides = torch.tensor([[12.0, 12], [36, 36], [60, 60], [40, 40]]), torch.tensor([8.0, 8, 8, 16])
    located = Dense(None, None, None, points, strides)
    truth = tiny.boxes([[0, 0, 80, 80], [0, 0, 44, 44], [4, 4, 20, 20]])
    index, positive = assign.by_size(located, truth, first_range=38, radius=0)
    assert positive[0].tolist() == [True, True, False, True]  # the third is 60 from a side, too far for stride 8
    assert index[0, [0, 1, 3]].tolist() == [2, 1, 1]
    assert assign.by_size(located, truth, first_range=38, radius=1)[1][0].tolist() == [True, False, False, True]


def test_trimming_keeps_every_valid_box():
    found = tiny.boxes([[i, 0, i + 1, 1] for i in range(40)]).where((torch.arange(40) % 4 == 3)[None])
    trimmed = found.trimmed()
    assert trimmed.valid.shape == (1, 16)
    assert torch.equal(trimmed.xyxy[trimmed.valid], found.xyxy[found.valid])


@pytest.mark.parametrize("strides", [[4, 8, 16, 32], [32]])
def test_region_pooling_and_its_gradient_equal_torchvisions(strides):
    torch.manual_seed(0)
    maps = [torch.randn(2, 3, 512 // stride, 640 // stride, requires_grad=True) for stride in strides]
    corners = torch.rand(2, 40, 2, 2) * torch.tensor([640, 512])
    regions = torch.cat([corners.amin(2), corners.amax(2)], -1)
    regions[0, :3] = torch.tensor([[0, 0, 640, 512], [0, 0, 0, 0], [639, 511, 640, 512]])
    ours = pool_regions(maps, strides, regions, 7)
    pool = MultiScaleRoIAlign(list(map(str, strides)), 7, sampling_ratio=2)
    theirs = pool(dict(zip(map(str, strides), maps, strict=True)), list(regions), [(512, 640)]).flatten(1)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(pooled.square().sum(), maps) for pooled in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)

import io

import numpy as np
import pytest
from PIL import Image

import tiny
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.evaluation.calibration import score_scale
from crossteach_trainers.evaluation.inference import Found, Rows, detect_all
from crossteach_trainers.evaluation.label_free import LabelFreeScore, agreement
from crossteach_trainers.evaluation.rules import average_precision

A, B, ELSEWHERE = [0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]


def dataset(folder, *labels):
    return Dataset(tiny.shards(folder, [tiny.row(Image.new("RGB", (99, 99)), *labels)]))


def found(boxes, labels, scores):
    return [Found(np.array(boxes, np.float32).reshape(-1, 4), np.array(labels, np.int64), np.array(scores, np.float32))]


def test_ap_by_hand(tmp_path):
    data = dataset(tmp_path, [A, B], [0, 0])
    # A hit, a miss, then a hit at IoU 0.72: precision is 1 up to recall 0.5 (51 of 101 points), then 2/3.
    scores = average_precision(
        found([A, ELSEWHERE, [20, 20, 30, 27.2]], [0, 0, 0], [0.9, 0.8, 0.7]), data, tiny.CLASSES
    )
    both, one = (51 + 50 * 2 / 3) / 1.01, 51 / 1.01
    assert (scores["ap50"], scores["ap"]) == pytest.approx((both, (both + one) / 2), abs=1e-3)
    assert (list(scores["per_class"]), scores["rule"]) == (["green"], "coco")
    assert average_precision(found([], [], []), data, tiny.CLASSES)["ap50"] == 0


@pytest.mark.parametrize("rule", ["coco", "voc07", "voc", "yolov5"])
@pytest.mark.parametrize(("label", "ap50"), [(0, 100), (-1, 100), (1, 50)])
def test_an_ignored_region_is_neither_hit_nor_miss_for_its_class(label, ap50, rule, tmp_path):
    data = dataset(tmp_path, [A, B], [0, label], [False, True])
    with_region, without = found([B, A], [0, 0], [0.9, 0.8]), found([A], [0], [0.8])
    scores = [
        average_precision(each, data, tiny.CLASSES, rule)["ap50"] for each in (with_region, without, found([], [], []))
    ]
    assert scores == pytest.approx([ap50, 100, 0], abs=0.51)  # YOLOv5's rule tops out at 99.5


@pytest.mark.parametrize("scale", [1, 0.1])
def test_thresholds_fit_the_detectors_own_scores(scale, tmp_path):
    data = dataset(tmp_path, [A, B], [0, 1])
    detections = found([A, A, B, ELSEWHERE, A], [0, 0, 1, 1, 1], np.array([0.9, 0.8, 0.7, 0.6, 0.5]) * scale)
    assert score_scale(detections, data) == pytest.approx((0.65 * scale, 0.6 * scale, 2))  # F1: 0.67, 0.5, 0.8, 0.67


def test_the_threshold_lies_midway_between_well_separated_scores(tmp_path):
    detections = found([A, B, ELSEWHERE], [0, 1, 1], np.array([0.95, 0.9, 0.1]))
    assert score_scale(detections, dataset(tmp_path, [A, B], [0, 1])).confident == pytest.approx(0.5)


def test_an_images_detections_do_not_depend_on_the_others():
    detector, rows = tiny.method().teacher, Rows(tiny.scenes(7, 0))
    for row, together in zip(rows, detect_all(detector, rows, tiny.CPU, limit=3), strict=True):
        [alone] = detect_all(detector, Rows([row]), tiny.CPU, limit=3)
        np.testing.assert_allclose(alone.xyxy, together.xyxy, atol=1e-2)
        assert (alone.xyxy <= np.array([row.width, row.height] * 2) + 1e-3).all()


def boxes_found(*detections):
    table = np.array(detections, np.float32).reshape(-1, 6)
    return Found(table[:, :4], table[:, 4].astype(np.int64), table[:, 5])


def test_agreement_matches_a_hand_calculation():
    first = [boxes_found([0, 0, 10, 10, 0, 0.9], [20, 0, 30, 10, 0, 0.8], [40, 0, 50, 10, 0, 0.1])]
    second = [boxes_found([0, 0, 10, 10, 0, 0.7], [20, 0, 30, 6, 0, 0.6])]
    # Two boxes are confident. Both are found again at IoU 0.5, and one at 0.75. The second class has none.
    # In 20 such images 40 boxes earn 30, so the guess is 0.5 × 30 / 50 = 0.3, and the first class has 33 / 50.
    assert agreement(20 * first, 20 * second, 0.5, [0]) == pytest.approx(0.66)
    assert agreement(20 * first, 20 * second, 0.5, [0, 1]) == pytest.approx((0.66 + 0.3) / 2)
    assert agreement([boxes_found()], [boxes_found()], 0.5, [0]) == 0


def test_a_few_false_boxes_of_an_absent_class_earn_little_and_losing_a_real_class_costs_much():
    def steadiness(images_with_second_class, found_again):
        plain, both = boxes_found([*A, 0, 0.9]), boxes_found([*A, 0, 0.9], [*B, 1, 0.9])
        first, second = ([both] * count + [plain] * (100 - count) for count in (images_with_second_class, found_again))
        return agreement(first, second, 0.5, [0, 1])

    none = steadiness(0, 0)
    assert steadiness(1, 1) == pytest.approx(none, abs=0.03)
    assert steadiness(30, 10) < none < steadiness(30, 30) - 0.15


@pytest.mark.parametrize("shape", [(64, 64), (20, 90), (1, 1), (300, 1)])
def test_correctness_is_judged_on_source_images_with_the_targets_darkness_and_noise(shape):
    noise = np.random.default_rng(0).normal(60, 6, shape).astype(np.uint8)
    source = list(tiny.scenes(2, 0))
    judged = LabelFreeScore([tiny.row(Image.fromarray(noise))], source, 128).restyled
    for row, original in zip(judged, source, strict=True):
        pixels = np.asarray(Image.open(io.BytesIO(row.image)), float)
        assert pixels.mean() == pytest.approx(noise.mean(), abs=1)
        assert np.ptp(pixels, axis=2).max() <= 1
        assert np.array_equal(row.boxes, original.boxes)
        if min(shape) > 1:
            assert np.diff(pixels, axis=1).std() == pytest.approx(6 * 2**0.5, rel=0.25)

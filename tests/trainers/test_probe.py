"""The second opinions that keep a run from taking negatives, or another size, for the wrong reason."""

import numpy as np
import pytest

import tiny
from crossteach_trainers.config import AdaptConfig
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.engine.probe import Probe
from crossteach_trainers.evaluation.sizing import Seen


def seen(confidence, side=20):
    return Seen(np.full(40, confidence), np.zeros(50, int), np.log(np.full(50, side)))


def probe(data, on_target, label_free=None, **given):
    class Scripted(Probe):
        _on_source, _seen_by = seen(1), staticmethod(on_target)

    images, settings = Dataset(data["target"]), AdaptConfig(target_turn=0, **given)
    return Scripted(tiny.detector(), 0.5, images, images, settings, tiny.CPU, label_free)


@pytest.mark.parametrize(
    ("as_trained", "own_statistics", "inverted"),
    [
        ((0.0, 0.31), (2.27, 0.59), False),  # dim
        ((0.11, 0.19), (0.44, 0.49), True),
        ((1.08, 8.65), (5.06, 5.05), True),
        ((3.0, 1.0), (1.0, 3.0), False),
    ],
)
def test_negatives_are_refused_if_the_targets_statistics_do_far_better_without(
    as_trained, own_statistics, inverted, data
):
    def on_target(detector, zoom, negative):
        return seen(own_statistics[negative] if detector == ("statistics", negative) else as_trained[negative])

    assert probe(data, on_target).inverted(lambda _, negative: ("statistics", negative)) is inverted


@pytest.mark.parametrize(
    ("enlarged", "inverted", "given", "zoom"),
    [(95, False, None, 2), (89, False, None, 2), (80, False, None, 1), (80, True, None, 2), (80, False, 1.5, 1.5)],
)
def test_a_size_is_refused_if_it_clearly_lowers_the_label_free_score(enlarged, inverted, given, zoom, data):
    def label_free(detector):
        return 90 if detector.spec.size == 64 else enlarged

    own = probe(data, lambda _, zoom, __: seen(zoom, 10 * zoom), label_free, target_zoom=given)
    assert own.zoom(inverted) == zoom

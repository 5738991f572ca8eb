"""Whose BatchNorm statistics a run takes."""

import pytest

from crossteach_trainers.engine.choices import choose_statistics


@pytest.mark.parametrize(
    ("score", "confidence", "choice"),
    [
        ((46.4, 45.8), (0.28, 0.66), "target"),  # fog, where the score moves by noise alone
        ((46.4, 44.0), (0.28, 0.66), "mixed"),
        ((63.7, 73.5), (5.84, 4.28), "mixed"),
    ],
)
def test_either_measure_can_refuse_the_targets_statistics(score, confidence, choice):
    [notice] = choose_statistics(score, confidence)
    assert notice.chosen == {"adapt.batch_norm": choice}

"""Whose BatchNorm statistics a run takes."""

import pytest

from crossteach_trainers.engine.choices import choose_statistics


@pytest.mark.parametrize(
    ("score", "confidence", "choice"),
    [
        ((46.4, 45.8), (0.28, 0.66), "target"),  # fog, where the score moves by noise alone
        ((46.4, 44.0), (0.28, 0.66), "mixed"),
        ((67.0, 70.8), (6.18, 2.81), "target"),  # grey cells, where they gain nine points
        ((67.0, 68.9), (6.18, 2.81), "mixed"),
        ((14.0, 30.0), (6.18, 2.81), "mixed"),
    ],
)
def test_confidence_chooses_the_statistics_where_the_score_cannot(score, confidence, choice):
    [notice] = choose_statistics(score, confidence)
    assert notice.chosen == {"adapt.batch_norm": choice}


@pytest.mark.parametrize(
    ("score", "confidence", "choice"),
    [
        ((66.7, 75.7), (2.08, 2.01), "target"),  # discs that are surely squares
        ((66.5, 81.4), (0.59, 1.44), "mixed"),  # shapes that rain hides
        ((79.8, 74.4), (13.66, 7.47), "mixed"),
    ],
)
def test_bridge_takes_the_targets_statistics_only_against_sure_mistakes(score, confidence, choice):
    [notice] = choose_statistics(score, confidence, joins_domains=True)
    assert notice.chosen == {"adapt.batch_norm": choice}

"""The rules that turn a teacher's detections into pseudo-labels."""

import torch
from torch import Tensor, nn

from ..config import PseudoConfig, VtConfig
from ..engine import collectives
from ..ops import caps
from ..ops.schedules import cosine
from ..structures import Boxes, ScoreScale

CANDIDATES = 128, 512  # the bounds on an image's most, which is four times the source's most objects
LEAST_BOUND = 16  # on an image's pseudo-labels


class FixedThreshold(nn.Module):
    thresholds: Tensor  # [classes]

    def __init__(self, classes: int, config: PseudoConfig, scale: ScoreScale) -> None:
        super().__init__()
        threshold = scale.confident if config.threshold is None else config.threshold
        # The teacher's detections above this are the candidates.
        self.min_score = min(
            threshold, scale.doubtful if config.candidate_threshold is None else config.candidate_threshold
        )
        self.most_candidates = sorted([4 * scale.crowd, *CANDIDATES])[1]
        self.most_labels = max(2 * scale.crowd, LEAST_BOUND) if config.threshold is None else self.most_candidates
        self.register_buffer("thresholds", torch.full((classes,), threshold))

    def forward(self, candidates: Boxes) -> Boxes:
        """The candidates are best first."""
        selected = caps.select(candidates, self.thresholds)
        return selected.where(selected.valid.cumsum(1) <= self.most_labels)

    def update(self, progress: float) -> None:
        """Called once after each good step."""


class Caps(FixedThreshold):
    """One threshold for each class, drifting toward that class's commonest confidence."""

    histogram: Tensor  # of the step so far

    def __init__(self, classes: int, pseudo: PseudoConfig, scale: ScoreScale, config: VtConfig, steps: int) -> None:
        super().__init__(classes, pseudo, scale)
        self.config = config
        # Whatever a run's length, a threshold then goes about a quarter of the way to the mode, as in the release.
        self.alpha = 1 - 1 / max(steps, 1) if config.alpha is None else config.alpha
        self.register_buffer("histogram", torch.zeros(classes, config.bins), persistent=False)

    def forward(self, candidates: Boxes) -> Boxes:
        self.histogram += caps.confidence_histogram(candidates, *self.histogram.shape)
        return super().forward(candidates)

    def update(self, progress: float) -> None:
        rate = (1 - self.alpha) * cosine(self.config.beta_start, self.config.beta_end, progress)
        histogram = collectives.total(self.histogram)
        self.thresholds.copy_(caps.move_thresholds(self.thresholds, histogram, rate, self.config.edge == "right"))
        self.histogram.zero_()

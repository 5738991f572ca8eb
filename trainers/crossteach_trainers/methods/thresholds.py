"""The rule that turns a teacher's detections into pseudo-labels."""

import torch
from torch import Tensor, nn

from ..config import VtConfig
from ..engine import collectives
from ..ops import caps
from ..ops.schedules import cosine
from ..structures import Boxes


class Caps(nn.Module):
    """One threshold for each class, drifting toward that class's commonest confidence."""

    thresholds: Tensor

    def __init__(self, config: VtConfig, classes: int, steps: int, confident_score: float) -> None:
        super().__init__()
        self.config = config
        initial = confident_score if config.initial_threshold is None else config.initial_threshold
        self.min_score = initial / 2 if config.candidate_threshold is None else config.candidate_threshold
        # Whatever a run's length, a threshold then goes about a quarter of the way to the mode, as in the release.
        self.alpha = 1 - 1 / max(steps, 1) if config.alpha is None else config.alpha
        self.register_buffer("thresholds", torch.full((classes,), initial))

    def forward(self, candidates: Boxes, progress: float) -> Boxes:
        """`candidates` are the detections above `min_score`."""
        histogram = collectives.total(caps.confidence_histogram(candidates, len(self.thresholds), self.config.bins))
        rate = (1 - self.alpha) * cosine(self.config.beta_start, self.config.beta_end, progress)
        self.thresholds.copy_(caps.move_thresholds(self.thresholds, histogram, rate, self.config.edge == "right"))
        return caps.select(candidates, self.thresholds)

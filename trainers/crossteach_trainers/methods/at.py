"""Adaptive Teacher (Li et al., CVPR 2022): Mean Teacher with a discriminator, and no regression on pseudo-labels."""

from ..config import Config, StageConfig
from ..detectors.base import Detector, Guide, without_regression
from ..structures import Features, ScoreScale, Terms, View
from .alignment import DeepAlignment
from .mean_teacher import MeanTeacher


class AdaptiveTeacher(MeanTeacher):
    def __init__(self, detector: Detector, config: Config, stage: StageConfig, scale: ScoreScale) -> None:
        super().__init__(detector, config, stage, scale)
        self.alignments.append(DeepAlignment(detector, config.at))

    def target_loss(self, features: Features, pseudo: View, guide: Guide) -> Terms:
        return without_regression(self.student.loss(features, pseudo))

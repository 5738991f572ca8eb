"""Versatile Teacher (Yang, Tian and Tian, Pattern Recognition 2025)."""

from dataclasses import replace

from torch import nn

from ..config import Config, StageConfig
from ..detectors.base import Detector
from ..structures import Batch, ScoreScale, Terms, named
from .alignment import TargetedAlignment, align
from .base import Method
from .mean_teacher import MeanTeacher
from .thresholds import Caps


class VersatileTeacher(MeanTeacher):
    """Eq. 11: L = L_sup + L_unsup + λ_d (L_img + L_ins + L_con), on pseudo-labels that CAPS selects."""

    def __init__(self, detector: Detector, config: Config, stage: StageConfig, scale: ScoreScale) -> None:
        super().__init__(detector, config, stage, scale)
        if config.vt.caps:
            self.rule = Caps(len(detector.spec.classes), config.pseudo, scale, config.vt, stage.steps)
        self.alignments.append(TargetedAlignment(detector, config.vt))

    @classmethod
    def burn_in(cls, config: Config) -> type[Method]:
        return AlignedBurnIn if config.vt.align_burn_in else super().burn_in(config)


class AlignedBurnIn(Method):
    """Section 3.2.1: burn-in trains the discriminators too. There are no pseudo-labels yet, so no saliency."""

    def __init__(self, detector: Detector, config: Config, stage: StageConfig, scale: ScoreScale) -> None:
        super().__init__(detector, config, stage, scale)
        self.alignments = nn.ModuleList([TargetedAlignment(detector, replace(config.vt, saliency=False))])

    def forward(self, batch: Batch, progress: float) -> Terms:
        assert batch.target is not None
        source, target = self.student_features(batch.source, batch.target)
        return {
            **named("source", self.student.loss(source, batch.source)),
            **align(self.alignments, (source, batch.source), (target, batch.target)),
        }

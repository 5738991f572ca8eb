"""Versatile Teacher (Yang, Tian and Tian, Pattern Recognition 2025)."""

from torch import Tensor

from ..config import Config, StageConfig
from ..detectors.base import Detector
from ..ops.schedules import ramp
from ..structures import Batch, Terms, named
from .alignment import SOURCE, TARGET, Alignment
from .base import Method
from .thresholds import Caps

NMS_IOU = 0.45
MOST_CANDIDATES = 128  # in one image


class VersatileTeacher(Method):
    def __init__(self, detector: Detector, config: Config, stage: StageConfig, confident_score: float) -> None:
        super().__init__(detector, config, stage, confident_score)
        self.caps = Caps(config.vt, len(detector.spec.classes), stage.steps, confident_score)
        self.alignment = Alignment(detector, config.vt)

    def forward(self, batch: Batch, progress: float) -> Terms:
        """Eq. 11: L = L_sup + L_unsup + λ_d (L_img + L_ins + L_con)."""
        assert batch.target is not None and batch.weak_target is not None
        vt, rise = self.config.vt, ramp(progress, self.config.adapt.ramp)
        with self.teaching():
            seen = self.teacher.features(batch.weak_target.images)
            candidates = self.teacher.detect(seen, batch.target.extent, self.caps.min_score, MOST_CANDIDATES, NMS_IOU)
            pseudo = batch.target._replace(boxes=self.caps(candidates, progress).trimmed())
        self.count_pseudo_labels(pseudo.boxes.labels, pseudo.boxes.valid)

        source, target = self.student_features(batch.source, pseudo)
        return {
            **named("source", self.student.loss(source, batch.source)),
            **named("target", self.student.loss(target, pseudo), rise * vt.unsupervised_weight),
            **named("align_source", self.alignment(source, batch.source, SOURCE), vt.domain_weight),
            **named("align_target", self.alignment(target, pseudo, TARGET), vt.domain_weight),
        }

    def class_metrics(self) -> dict[str, Tensor]:
        return {"threshold": self.caps.thresholds}

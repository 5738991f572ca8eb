"""Mean Teacher: hard pseudo-labels above a threshold. AT, VT and ALDI each change a part of it."""

from torch import Tensor, nn

from ..config import Config, StageConfig
from ..detectors.base import Detector, Guide
from ..ops.schedules import ramp
from ..structures import Batch, Features, ScoreScale, Terms, View, named
from .alignment import align
from .base import Method
from .thresholds import FixedThreshold

NMS_IOU = 0.45


class MeanTeacher(Method):
    def __init__(self, detector: Detector, config: Config, stage: StageConfig, scale: ScoreScale) -> None:
        super().__init__(detector, config, stage, scale)
        self.rule = FixedThreshold(len(detector.spec.classes), config.pseudo, scale)
        self.alignments = nn.ModuleList()

    def forward(self, batch: Batch, progress: float) -> Terms:
        assert batch.target is not None and batch.weak_target is not None
        rule = self.rule
        with self.teaching():
            seen = self.teacher.features(batch.weak_target.images)
            candidates = self.teacher.detect(seen, batch.target.extent, rule.min_score, rule.most_candidates, NMS_IOU)
            selected = rule(candidates)
            # An object that the teacher is unsure of would otherwise be learnt as background, and then never found.
            doubtful = candidates.where(~selected.valid & self.config.pseudo.ignore_doubtful)
            pseudo = batch.target._replace(boxes=selected.trimmed(), ignored=doubtful.trimmed())
        self.count_pseudo_labels(pseudo.boxes.labels, pseudo.boxes.valid)

        labelled, pseudo = self.student_views(batch._replace(target=pseudo), progress)
        source, target = self.student_features(labelled, pseudo)
        weight = self.config.pseudo.weight * ramp(progress, self.config.adapt.ramp)
        return {
            **named("source", self.student.loss(source, labelled)),
            **named("target", self.target_loss(target, pseudo, Guide(self.teacher, seen)), weight),
            **align(self.alignments, (source, labelled), (target, pseudo)),
        }

    def student_views(self, batch: Batch, progress: float) -> tuple[View, View]:
        """What the student sees of each domain. The target's boxes are by now the pseudo-labels."""
        assert batch.target is not None
        return batch.source, batch.target

    def target_loss(self, features: Features, pseudo: View, guide: Guide) -> Terms:
        return self.student.loss(features, pseudo)

    def after_step(self, progress: float) -> None:
        super().after_step(progress)
        self.rule.update(progress)

    def class_metrics(self) -> dict[str, Tensor]:
        return {"threshold": self.rule.thresholds}

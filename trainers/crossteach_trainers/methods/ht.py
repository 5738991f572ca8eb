"""Harmonious Teacher (Deng, Xu, Li and Duan, CVPR 2023)."""

import torch

from ..detectors.base import DenseDetector
from ..ops.boxes import contains, pick
from ..ops.harmony import harmony, harmony_weight, top_locations, unsupervised_harmonious_loss
from ..ops.losses import quality_focal
from ..ops.schedules import ramp
from ..structures import Batch, Term, Terms, named
from .base import Method

QUALITY_FOCAL_GAIN = 4.0  # from the release


class HarmoniousTeacher(Method):
    needs_dense = True
    student: DenseDetector
    teacher: DenseDetector

    def forward(self, batch: Batch, progress: float) -> Terms:
        """Eq. 10: L = L_s + λ L_u + λ_1 L_t."""
        assert batch.target is not None and batch.weak_target is not None
        ht, rise = self.config.ht, ramp(progress, self.config.adapt.ramp)
        with self.teaching():
            teacher = self.teacher.dense(self.teacher.features(batch.weak_target.images))
        on_picture = contains(batch.target.extent, teacher.points)
        h = harmony(teacher, ht.beta)
        top, in_s = top_locations(h, on_picture, ht.top)
        labels = pick(teacher.logits, top).argmax(-1)
        self.count_pseudo_labels(labels, in_s)
        if ht.selection == "weight":  # HW
            used, weight = on_picture, harmony_weight(h, printed_sign=ht.weight_sign == "printed")
        else:  # HM-Rank
            used, weight = torch.zeros_like(on_picture).scatter_(1, top, in_s), torch.ones_like(h)

        source, target = self.student_features(batch.source, batch.target)
        student = self.student.dense(target)
        class_loss = quality_focal(student.logits, teacher.logits.sigmoid()).sum(-1) * used
        if ht.weight_classes:
            class_loss = class_loss * weight
        classes = Term(QUALITY_FOCAL_GAIN * class_loss.sum(), (pick(h, top) * in_s).sum())
        uhl = unsupervised_harmonious_loss(student, top, in_s, labels)
        return {
            **named("source", self.student.loss(source, batch.source)),
            **named("target", {"uhl": uhl}, rise * ht.uhl_weight * self.student.class_gain),
            **named("target", {"class": classes}, rise * ht.target_weight * self.student.class_gain),
            **named("target", self.student.distill_boxes(student, teacher, weight, used), rise * ht.target_weight),
        }

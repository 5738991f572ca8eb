"""The two baselines, with the same augmentation, EMA and steps as the methods they bound."""

from ..structures import Batch, Terms, named
from .base import Method


class SourceOnly(Method):
    """Labelled source images alone. Burn-in is this too."""

    uses_target = False

    def forward(self, batch: Batch, progress: float) -> Terms:
        return named("source", self.student.loss(self.student.features(batch.source.images), batch.source))


class Oracle(Method):
    """Adaptation with the target's true labels in place of pseudo-labels."""

    def forward(self, batch: Batch, progress: float) -> Terms:
        assert batch.target is not None
        source, target = self.student_features(batch.source, batch.target)
        return {
            **named("source", self.student.loss(source, batch.source)),
            **named("target", self.student.loss(target, batch.target)),
        }


BASELINES = SourceOnly, Oracle

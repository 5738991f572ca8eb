"""ALDI++ (Kay et al., TMLR 2025): soft distillation where the pseudo-labels are, on masked target images."""

from dataclasses import replace

from ..config import Config, StrongConfig
from ..detectors.base import Guide
from ..ops.sampling import mask_blocks
from ..structures import Batch, Features, Terms, View
from .mean_teacher import MeanTeacher


class Aldi(MeanTeacher):
    @classmethod
    def target_view(cls, config: Config) -> StrongConfig:
        return replace(config.strong, erase=())  # masking takes its place

    def forward(self, batch: Batch, progress: float) -> Terms:
        assert batch.target is not None
        masked = mask_blocks(batch.target.images, batch.target.seeds, self.config.aldi.block, self.config.aldi.mask)
        return super().forward(batch._replace(target=batch.target._replace(images=masked)), progress)

    def target_loss(self, features: Features, pseudo: View, guide: Guide) -> Terms:
        return self.student.loss(features, pseudo, guide)

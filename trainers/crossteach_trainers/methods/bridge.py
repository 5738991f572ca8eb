"""Bridge: Mean Teacher in which true labels teach the target's appearance, and pseudo-labels only what is where."""

import torch

from ..config import Config, StageConfig
from ..detectors.base import Detector, Guide, without_regression
from ..ops.sampling import uniform
from ..ops.style import restyle
from ..ops.warp import warp
from ..structures import Batch, Features, ScoreScale, Terms, View
from .empty_images import EmptyImages
from .mean_teacher import MeanTeacher


class Bridge(MeanTeacher):
    joins_domains = True  # by the restyled images

    def __init__(self, detector: Detector, config: Config, stage: StageConfig, scale: ScoreScale) -> None:
        super().__init__(detector, config, stage, scale)
        self.empty_images = EmptyImages()

    def student_views(self, batch: Batch, progress: float) -> tuple[View, View]:
        assert batch.target is not None and batch.weak_target is not None
        config, source = self.config.bridge, batch.source
        partners = batch.weak_target.images.repeat(len(source.images) // len(batch.weak_target.images), 1, 1, 1)
        chosen = uniform(source.seeds, 1, use=5)[..., None, None] < config.restyle
        restyled = restyle(source.images, partners, source.seeds)  # like the teacher's view, which may be a negative
        images = torch.where(chosen, 1 - restyled if self.config.adapt.invert else restyled, source.images)

        # The student must find the teacher's objects at another size and place, and so cannot just repeat it.
        zoom, mirror = uniform(batch.target.seeds, 2, use=6).unbind(1)
        target = warp(batch.target, config.zoom ** (2 * zoom - 1), mirror < self.config.data.flip)

        return source._replace(images=images), self.empty_images(target, progress)

    def target_loss(self, features: Features, pseudo: View, guide: Guide) -> Terms:
        """Boxes that are learnt from the teacher's drift, since nothing corrects their bias."""
        return without_regression(self.student.loss(features, pseudo))

    def after_step(self, progress: float) -> None:
        super().after_step(progress)
        self.empty_images.update(self.config.data.batch)

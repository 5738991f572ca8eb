"""Scoring a run's models, and the evidence for its report."""

from functools import cached_property
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..detectors.base import Detector
from ..evaluation.calibration import confident_mass, score_scale
from ..evaluation.inference import Found, Rows, detect_all
from ..evaluation.label_free import LabelFreeScore
from ..evaluation.matching import overlaps
from ..evaluation.rules import average_precision
from ..structures import ScoreScale
from .events import Scored
from .job import Job
from .runtime import Runtime

PROBED_IMAGES = 200
EXAMPLES = 8
PLOTTED_IMAGES, PLOTTED_BOXES, PLOTTED_SCORE = 100, 1000, 0.1


def _spread(data: Dataset, most: int) -> list[int]:
    return [int(index) for index in np.linspace(0, len(data) - 1, min(most, len(data)))]


class Judge:
    def __init__(self, job: Job, runtime: Runtime) -> None:
        self.job, self.runtime = job, runtime
        splits = {"source_val": job.source_val, "target_val": job.target_val}
        self.validation = {name: Dataset(ref) for name, ref in splits.items() if ref is not None}
        self.source_val, self.target = self.validation["source_val"], Dataset(job.target.unlabelled())

    @cached_property
    def label_free(self) -> LabelFreeScore:
        target, source_val = (
            [data[i] for i in _spread(data, PROBED_IMAGES)] for data in (self.target, self.source_val)
        )
        return LabelFreeScore(target, source_val, self.job.config.data.size)

    def scale(self, detector: Detector) -> ScoreScale:
        return score_scale(detect_all(detector, self.source_val, self.runtime), self.source_val)

    def score(self, row: str, step: int, detector: Detector) -> tuple[Scored, ScoreScale]:
        """Target labels give a score and nothing else."""
        found = {name: detect_all(detector, data, self.runtime) for name, data in self.validation.items()}
        scores = {
            name: average_precision(found[name], data, self.job.classes, self.job.config.ap_rule)
            for name, data in self.validation.items()
        }
        scale = score_scale(found["source_val"], self.source_val)
        return Scored(row, step, scores, self.label_free(detector, self.runtime)), scale

    def confidence(self, detector: Detector, scale: ScoreScale) -> float:
        return confident_mass(detect_all(detector, self.label_free.target, self.runtime, scale.confident / 2), scale)

    def examples(self, **models: tuple[Detector, float]) -> list[dict[str, Any]]:
        """The same target images under each model, above its least score. They are spread out, and not picked."""
        indices = _spread(self.target, EXAMPLES)
        rows = Rows(self.target[index] for index in indices)
        found = {name: detect_all(model, rows, self.runtime, least) for name, (model, least) in models.items()}
        return [
            {"index": index, **{name: _listed(boxes[i]) for name, boxes in found.items()}}
            for i, index in enumerate(indices)
        ]

    def harmony(self, detector: Detector) -> list[list[float]]:
        """Score and IoU with the truth, for detections on source validation."""
        rows = Rows(self.source_val[index] for index in _spread(self.source_val, PLOTTED_IMAGES))
        pairs = [
            np.stack([boxes.scores, overlaps(boxes, row.boxes, row.labels, row.ignored).max(1)], 1)
            for row, boxes in zip(rows, detect_all(detector, rows, self.runtime, PLOTTED_SCORE), strict=True)
        ]
        points = np.concatenate(pairs).astype(float).round(3)
        return list(points[:: 1 + len(points) // PLOTTED_BOXES].tolist())


def _listed(found: Found) -> list[list[float]]:
    return list(np.column_stack(found).round(3).tolist())

"""Scoring a run's models, and the evidence for its report."""

from functools import cache
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..detectors.base import Detector
from ..evaluation.calibration import score_scale
from ..evaluation.inference import Found, Rows, detect_all, sample
from ..evaluation.label_free import LabelFreeScore
from ..evaluation.matching import overlaps
from ..evaluation.rules import average_precision
from ..structures import ScoreScale
from .events import Scored
from .job import Job
from .probe import Probe
from .runtime import Runtime

EXAMPLES = 8
PLOTTED_IMAGES, PLOTTED_BOXES, PLOTTED_SCORE = 100, 1000, 0.1


class Judge:
    """A detector is shown the target at its own size and turn, and the source as it learnt that."""

    def __init__(self, job: Job, runtime: Runtime) -> None:
        self.job, self.runtime = job, runtime
        splits = {"source_val": job.source_val, "target_val": job.target_val}
        self.validation = {name: Dataset(ref) for name, ref in splits.items() if ref is not None}
        self.source_val, self.target = self.validation["source_val"], Dataset(job.target.unlabelled())
        self._label_free = cache(self._label_free_anew)

    def _label_free_anew(self, inverted: bool) -> LabelFreeScore:
        return LabelFreeScore(sample(self.target), sample(self.source_val), self.job.config.data.size, inverted)

    def scale(self, detector: Detector) -> ScoreScale:
        return score_scale(detect_all(detector, self.source_val, self.runtime), self.source_val)

    def score(self, row: str, step: int, detector: Detector, inverted: bool) -> tuple[Scored, ScoreScale]:
        """Target labels give a score and nothing else. `inverted` is whether the target is the source's negative."""
        shown = {"source_val": detector.for_source(), "target_val": detector}
        found = {name: detect_all(shown[name], data, self.runtime) for name, data in self.validation.items()}
        scores = {
            name: average_precision(found[name], data, self.job.classes, self.job.config.ap_rule)
            for name, data in self.validation.items()
        }
        scale = score_scale(found["source_val"], self.source_val)
        return Scored(row, step, scores, self._label_free(inverted)(detector, self.runtime)), scale

    def probe(self, detector: Detector, least: float) -> Probe:
        def label_free(shown: Detector) -> float:
            return self._label_free(False)(shown, self.runtime)

        return Probe(detector, least, self.source_val, self.target, self.job.config.adapt, self.runtime, label_free)

    def examples(self, **models: tuple[Detector, float]) -> list[dict[str, Any]]:
        """The same target images under each model, above its least score. They are spread out, and not picked."""
        indices = self.target.spread(EXAMPLES)
        rows = Rows(self.target[index] for index in indices)
        found = {name: detect_all(model, rows, self.runtime, least) for name, (model, least) in models.items()}
        return [
            {"index": index, **{name: _listed(boxes[i]) for name, boxes in found.items()}}
            for i, index in enumerate(indices)
        ]

    def harmony(self, detector: Detector) -> list[list[float]]:
        """Score and IoU with the truth, for detections on source validation."""
        rows, detector = sample(self.source_val, PLOTTED_IMAGES), detector.for_source()
        pairs = [
            np.stack([boxes.scores, overlaps(boxes, row.boxes, row.labels, row.ignored).max(1)], 1)
            for row, boxes in zip(rows, detect_all(detector, rows, self.runtime, PLOTTED_SCORE), strict=True)
        ]
        points = np.concatenate(pairs).astype(float).round(3)
        return list(points[:: 1 + len(points) // PLOTTED_BOXES].tolist())


def _listed(found: Found) -> list[list[float]]:
    return list(np.column_stack(found).round(3).tolist())

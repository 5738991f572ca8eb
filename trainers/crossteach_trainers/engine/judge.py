"""Scoring a run's models, and the evidence for its report."""

from functools import cached_property
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.geometry import fit
from ..detectors.base import Detector
from ..evaluation.calibration import score_scale
from ..evaluation.inference import Found, Rows, detect_all
from ..evaluation.label_free import LabelFreeScore
from ..evaluation.matching import match, overlaps
from ..evaluation.rules import average_precision
from ..evaluation.sizing import Seen, fitting_zoom, whole_cells
from ..structures import ScoreScale
from .events import Scored
from .job import Job
from .runtime import Runtime

PROBED_IMAGES = 200
LEAST_PRECISION = 0.25  # on the source. A worse detector's boxes say nothing about the size of objects.
EXAMPLES = 8
PLOTTED_IMAGES, PLOTTED_BOXES, PLOTTED_SCORE = 100, 1000, 0.1


def _sample(data: Dataset, most: int = PROBED_IMAGES) -> Rows:
    return Rows(data[index] for index in data.spread(most))


class Judge:
    """A detector is shown the target at its own size, and the source at the size that it learnt that in."""

    def __init__(self, job: Job, runtime: Runtime) -> None:
        self.job, self.runtime = job, runtime
        splits = {"source_val": job.source_val, "target_val": job.target_val}
        self.validation = {name: Dataset(ref) for name, ref in splits.items() if ref is not None}
        self.source_val, self.target = self.validation["source_val"], Dataset(job.target.unlabelled())

    @cached_property
    def _label_free(self) -> LabelFreeScore:
        return LabelFreeScore(_sample(self.target), _sample(self.source_val), self.job.config.data.size)

    def scale(self, detector: Detector) -> ScoreScale:
        return score_scale(detect_all(detector, self.source_val, self.runtime), self.source_val)

    def score(self, row: str, step: int, detector: Detector) -> tuple[Scored, ScoreScale]:
        """Target labels give a score and nothing else."""
        shown = {"source_val": detector.zoomed(1), "target_val": detector}
        found = {name: detect_all(shown[name], data, self.runtime) for name, data in self.validation.items()}
        scores = {
            name: average_precision(found[name], data, self.job.classes, self.job.config.ap_rule)
            for name, data in self.validation.items()
        }
        scale = score_scale(found["source_val"], self.source_val)
        return Scored(row, step, scores, self._label_free(detector, self.runtime)), scale

    def _seen(self, detector: Detector, rows: Rows, scale: ScoreScale, zoom: float = 1.0) -> tuple[list[Found], Seen]:
        found = detect_all(detector, rows, self.runtime, scale.confident, zoom=zoom)
        scales = [fit(row.width, row.height, *detector.spec.sides(zoom)).width / row.width for row in rows]
        return found, Seen.of(found, scales)

    def confidence(self, detector: Detector, scale: ScoreScale) -> float:
        """The summed scores of a target image's confident detections, on average."""
        return float(self._seen(detector, _sample(self.target), scale)[1].confidence.mean())

    def target_zoom(self, detector: Detector, scale: ScoreScale) -> float:
        if (given := self.job.config.adapt.target_zoom) is not None:
            return whole_cells(given, detector.spec.size)
        source, target = _sample(self.source_val), _sample(self.target)
        found, on_source = self._seen(detector, source, scale)
        if match(found, source, [0.5]).hits.sum() <= LEAST_PRECISION * len(on_source.labels):
            return 1.0
        return fitting_zoom(on_source, lambda zoom: self._seen(detector, target, scale, zoom)[1], detector.spec.size)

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
        rows, detector = _sample(self.source_val, PLOTTED_IMAGES), detector.zoomed(1)
        pairs = [
            np.stack([boxes.scores, overlaps(boxes, row.boxes, row.labels, row.ignored).max(1)], 1)
            for row, boxes in zip(rows, detect_all(detector, rows, self.runtime, PLOTTED_SCORE), strict=True)
        ]
        points = np.concatenate(pairs).astype(float).round(3)
        return list(points[:: 1 + len(points) // PLOTTED_BOXES].tolist())


def _listed(found: Found) -> list[list[float]]:
    return list(np.column_stack(found).round(3).tolist())

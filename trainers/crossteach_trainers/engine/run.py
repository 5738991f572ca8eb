"""A whole run: burn-in, adaptation, and the scores before and after."""

import copy
import shutil
from collections.abc import Generator, Iterator
from dataclasses import asdict
from pathlib import Path

import torch

from ..data.batches import Purpose, Steps, Stream, on_device
from ..data.dataset import Dataset
from ..data.geometry import training_canvas
from ..detectors.base import Detector
from ..detectors.store import initial_detector, load_model, save_model, weights_hash
from ..evaluation.calibration import best_threshold
from ..evaluation.coco import coco_scores
from ..evaluation.inference import Found, detect_all
from ..files import atomic, fingerprint
from ..methods import method_class
from ..methods.batch_norm import estimate_statistics
from ..methods.supervised import SourceOnly
from . import collectives
from .events import Event, Notice, Scored
from .job import BURN_IN, CHECKPOINTS, MODEL, START, Job
from .loop import train_stage
from .runtime import Runtime

BURN_IN_REVISION = 1  # raise it when the same settings would give another burn-in, so that cached ones are not reused
STATISTICS_BATCHES, STATISTICS_BATCH = 24, 16
PSEUDO_LABEL_RECALL_WEIGHT = 0.5  # a false pseudo-label does more harm than a missed one


class Run:
    """Every worker makes one of these and exhausts `events`."""

    def __init__(self, job: Job) -> None:
        self.job, self.config, self.out = job, job.config, Path(job.out)
        self.runtime = Runtime.choose(job.config.run)
        self.source, self.target = Dataset(job.source), Dataset(job.target)
        splits = {"source_val": job.source_val, "target_val": job.target_val}
        self.validation = {name: Dataset(ref) for name, ref in splits.items() if ref is not None}
        self.canvas = training_canvas(self.source.sizes(), self.config.data.size)

    def events(self) -> Iterator[Event]:
        config, kind = self.config, method_class(self.config.method)
        first, last = config.burn_in.steps, config.burn_in.steps + config.adapt.steps
        by_domain = kind.uses_target and config.adapt.batch_norm == "target"

        detector = yield from self._burn_in()
        scored, found = self._score("burn_in", first, detector)
        yield scored
        confident = best_threshold(found, self.validation["source_val"], PSEUDO_LABEL_RECALL_WEIGHT)
        if kind.uses_target:
            renormalised = self._with_target_statistics(detector)
            yield self._score("target_bn", first, renormalised)[0]
            detector = renormalised if by_domain else detector

        torch.manual_seed(config.seed)
        method = kind(detector, config, config.adapt, confident)
        steps = self._steps(Purpose.SOURCE, kind.uses_target)

        def evaluate(step: int) -> Scored:
            return self._score("teacher", step, method.deployed)[0]

        yield from train_stage("adapt", method, steps, self.runtime, self.out / CHECKPOINTS, first, evaluate)

        final = self._with_target_statistics(method.deployed) if by_domain else method.deployed
        if not kind.uses_target:
            yield self._score("target_bn", last, self._with_target_statistics(final))[0]
        scored, found = self._score("final", last, final)
        self._save(self.out / MODEL, final, found)
        yield scored

    def _burn_in(self) -> Generator[Event, None, Detector]:
        """The source-trained detector: this run's own, another run's with the same inputs, or a new one."""
        own = self.out / BURN_IN
        if not collectives.gather(own.exists())[0]:
            start = self.out / START
            detector = load_model(start).detector if start.exists() else initial_detector(self.config, self.job.classes)
            shared = Path(self.job.cache, f"{self._burn_in_key(detector)}.safetensors") if self.job.cache else None
            if shared is not None and collectives.gather(shared.exists())[0]:
                yield Notice("Reusing the burn-in of an earlier run with the same source data and settings.")
                self._copy(shared, own)
            else:
                method = SourceOnly(self._trainable(detector), self.config, self.config.burn_in, 0.0)
                steps = self._steps(Purpose.BURN_IN, False)
                yield from train_stage("burn_in", method, steps, self.runtime, self.out / CHECKPOINTS)
                self._save(
                    own, method.deployed, detect_all(method.deployed, self.validation["source_val"], self.runtime)
                )
                if shared is not None:
                    self._copy(own, shared)
        return self._trainable(load_model(own).detector)

    def _burn_in_key(self, start: Detector) -> str:
        config = asdict(self.config)
        return fingerprint(
            BURN_IN_REVISION,
            [config[section] for section in ("seed", "data", "strong", "optimizer", "burn_in")],
            [asdict(start.spec), weights_hash(start), self.source.hash, self.validation["source_val"].hash],
            [collectives.workers(), self.runtime.device.type, self.runtime.precision],
        )

    def _trainable(self, detector: Detector) -> Detector:
        if detector.spec.origin is not None:
            for parameter in detector.early_parameters(self.config.model.freeze_stride):
                parameter.requires_grad_(False)
        return self.runtime.place(detector)

    def _stream(self, data: Dataset, purpose: Purpose) -> Stream:
        return Stream(data, self.config, self.canvas, purpose)

    def _steps(self, purpose: Purpose, with_target: bool) -> Steps:
        target = self._stream(self.target, Purpose.TARGET) if with_target else None
        return Steps(self._stream(self.source, purpose), target, collectives.rank(), collectives.workers())

    def _with_target_statistics(self, detector: Detector) -> Detector:
        """A copy whose BatchNorm statistics are those of weak target views."""
        stream, size = self._stream(self.target, Purpose.STATISTICS), STATISTICS_BATCH
        batches = min(STATISTICS_BATCHES, -(-4 * len(self.target) // size))  # a small set needs only a few passes
        mine = range(collectives.rank(), batches, collectives.workers())
        views = (on_device(stream.draw(range(i * size, (i + 1) * size))[0], self.runtime.device) for i in mine)
        detector = copy.deepcopy(detector)
        with self.runtime.autocast():
            estimate_statistics(detector, views)
        return detector

    def _score(self, row: str, step: int, detector: Detector) -> tuple[Scored, list[Found]]:
        """Also returns the detections on source validation. Target labels give a score and nothing else."""
        found = {name: detect_all(detector, data, self.runtime) for name, data in self.validation.items()}
        scores = {name: coco_scores(found[name], data, self.job.classes) for name, data in self.validation.items()}
        return Scored(row, step, scores), found["source_val"]

    def _save(self, path: Path, detector: Detector, on_source_val: list[Found]) -> None:
        if collectives.rank() == 0:
            save_model(path, detector, best_threshold(on_source_val, self.validation["source_val"]))
        collectives.gather(None)

    def _copy(self, original: Path, path: Path) -> None:
        if collectives.rank() == 0:
            with atomic(path) as scratch:
                shutil.copyfile(original, scratch)
        collectives.gather(None)

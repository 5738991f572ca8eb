"""A whole run: burn-in, adaptation, and the scores before and after."""

import copy
import inspect
import shutil
from collections.abc import Generator, Iterator
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import Tensor

from ..config import BatchNorm, StageConfig, StrongConfig
from ..data.batches import Purpose, Steps, Stream, on_device
from ..data.dataset import Dataset
from ..data.geometry import training_canvas
from ..detectors import DETECTORS
from ..detectors.base import Detector
from ..detectors.store import Model, initial_detector, load_model, save_model, weights_hash
from ..evaluation.calibration import confident_mass, score_scale
from ..evaluation.inference import Found, Rows, detect_all
from ..evaluation.rules import average_precision
from ..files import atomic, fingerprint
from ..methods import method_class
from ..methods.base import Method
from ..methods.batch_norm import estimate_statistics
from ..methods.supervised import SourceOnly
from ..structures import ScoreScale
from . import collectives
from .events import Event, Notice, Scored
from .job import BURN_IN, CHECKPOINTS, MODEL, START, Job
from .loop import train_stage
from .runtime import Runtime

BURN_IN_REVISION = 1  # raise it when the same settings would give another burn-in, so that cached ones are not reused
STATISTICS_BATCHES, STATISTICS_BATCH = 24, 16
PROBED_IMAGES = 200


def starting_detector(job: Job) -> Detector:
    return initial_detector(job.config, job.classes, Dataset(job.labelled))


class Run:
    """Every worker makes one of these and exhausts `events`."""

    def __init__(self, job: Job) -> None:
        self.job, self.config, self.out = job, job.config, Path(job.out)
        self.runtime = Runtime.choose(job.config.run)
        self.source, self.target = Dataset(job.labelled), Dataset(job.target)
        self.kind = SourceOnly if job.on_target_alone else method_class(job.config.method)
        splits = {"source_val": job.source_val, "target_val": job.target_val}
        self.validation = {name: Dataset(ref) for name, ref in splits.items() if ref is not None}

    def events(self) -> Iterator[Event]:
        config, kind = self.config, self.kind
        first, last = config.burn_in.steps, config.burn_in.steps + config.adapt.steps

        detector, _, extra = yield from self._burn_in()
        scored, found = self._score("burn_in", first, self.runtime.place(detector))
        yield scored
        stage, scale = config.adapt, score_scale(found, self.validation["source_val"])
        if kind.uses_target:
            renormalised = self._with_target_statistics(detector)
            yield self._score("target_bn", first, renormalised)[0]
            if stage.batch_norm == "auto":
                stage = replace(stage, batch_norm=(yield from self._choose_statistics(detector, renormalised, scale)))
            detector = renormalised if stage.batch_norm == "target" else detector

        def evaluate(step: int) -> Scored:
            return self._score("teacher", step, method.deployed)[0]

        method, steps = self._stage(kind, detector, stage, Purpose.SOURCE, scale)
        method.load_state_dict(extra, strict=False)
        yield from train_stage("adapt", method, steps, self.runtime, self.out / CHECKPOINTS, first, evaluate)

        by_domain = kind.uses_target and stage.batch_norm == "target"
        final = self._with_target_statistics(method.deployed) if by_domain else method.deployed
        if not kind.uses_target:
            yield self._score("target_bn", last, self._with_target_statistics(final))[0]
        scored, found = self._score("final", last, final)
        self._save(self.out / MODEL, final, found)
        yield scored

    def _burn_in(self) -> Generator[Event, None, Model]:
        """The source-trained detector: this run's own, another run's with the same inputs, or a new one."""
        config, own, start = self.config, self.out / BURN_IN, self.out / START
        if not collectives.gather(own.exists())[0]:
            detector = load_model(start).detector if start.exists() else starting_detector(self.job)
            kind = self.kind.burn_in(config)
            shared = (
                Path(self.job.cache, f"{self._burn_in_key(kind, detector)}.safetensors") if self.job.cache else None
            )
            if shared is not None and collectives.gather(shared.exists())[0]:
                yield Notice("Reusing the burn-in of an earlier run with the same data and settings.")
                self._copy(shared, own)
            else:
                method, steps = self._stage(
                    kind, self.runtime.place(detector), config.burn_in, Purpose.BURN_IN, ScoreScale()
                )
                yield from train_stage("burn_in", method, steps, self.runtime, self.out / CHECKPOINTS)
                found = detect_all(method.deployed, self.validation["source_val"], self.runtime)
                self._save(own, method.deployed, found, method.extra_state())
                if shared is not None:
                    self._copy(own, shared)
        return load_model(own)

    def _burn_in_key(self, kind: type[Method], start: Detector) -> str:
        config = asdict(self.config)
        return fingerprint(
            BURN_IN_REVISION,
            [config[section] for section in ("seed", "data", "strong", "optimizer", "burn_in")],
            [asdict(start.spec), weights_hash(start), self.source.hash, self.validation["source_val"].hash],
            [collectives.workers(), self.config.run.accumulate, self.runtime.device.type, self.runtime.precision],
            [inspect.getsource(type(start)) if start.spec.detector not in DETECTORS else None],
            [] if kind is SourceOnly else [inspect.getsource(kind), config["vt"], config["options"], self.target.hash],
        )

    def _stage(
        self, kind: type[Method], detector: Detector, stage: StageConfig, purpose: Purpose, scale: ScoreScale
    ) -> tuple[Method, Steps]:
        source = self._stream(self.source, purpose, self.config.strong)
        target = self._stream(self.target, Purpose.TARGET, kind.target_view(self.config)) if kind.uses_target else None
        if target is not None and stage.batch_norm == "mixed":  # one batch needs one canvas
            canvas = max(source.canvas[0], target.canvas[0]), max(source.canvas[1], target.canvas[1])
            source, target = replace(source, canvas=canvas), replace(target, canvas=canvas)
        if detector.spec.origin is not None:
            for parameter in detector.early_parameters(stage.freeze_stride):
                parameter.requires_grad_(False)
        torch.manual_seed(self.config.seed)
        method = kind(detector, self.config, stage, scale)
        return method, Steps(source, target, collectives.rank(), collectives.workers())

    def _stream(self, data: Dataset, purpose: Purpose, strong: StrongConfig) -> Stream:
        return Stream(data, self.config, training_canvas(data.sizes(), self.config.data), purpose, strong)

    def _with_target_statistics(self, detector: Detector) -> Detector:
        """A copy whose BatchNorm statistics are those of weak target views."""
        stream, size = self._stream(self.target, Purpose.STATISTICS, self.config.strong), STATISTICS_BATCH
        batches = min(STATISTICS_BATCHES, -(-4 * len(self.target) // size))  # a small set needs only a few passes
        mine = range(collectives.rank(), batches, collectives.workers())
        views = (on_device(stream.draw(range(i * size, (i + 1) * size))[0], self.runtime.device) for i in mine)
        detector = copy.deepcopy(detector)
        with self.runtime.autocast():
            estimate_statistics(detector, views)
        return detector

    def _choose_statistics(
        self, source: Detector, target: Detector, scale: ScoreScale
    ) -> Generator[Event, None, BatchNorm]:
        """The target's statistics undo a change of appearance, but distort when its images hold other things.

        They are taken if they make the detector surer of the target's images. If not, both domains share theirs.
        """
        images = Rows(self.target[i] for i in range(0, len(self.target), -(-len(self.target) // PROBED_IMAGES)))
        own, other = (confident_mass(detect_all(each, images, self.runtime), scale) for each in (source, target))
        choice: BatchNorm = "target" if other >= own else "mixed"
        yield Notice(
            f"Confidence on a target image is {own:.2f} with the source's BatchNorm statistics and {other:.2f} with "
            f"the target's, so adapt.batch_norm is {choice}.",
            {"adapt.batch_norm": choice},
        )
        return choice

    def _score(self, row: str, step: int, detector: Detector) -> tuple[Scored, list[Found]]:
        """Also returns the detections on source validation. Target labels give a score and nothing else."""
        found = {name: detect_all(detector, data, self.runtime) for name, data in self.validation.items()}
        scores = {
            name: average_precision(found[name], data, self.job.classes, self.config.ap_rule)
            for name, data in self.validation.items()
        }
        return Scored(row, step, scores), found["source_val"]

    def _save(
        self, path: Path, detector: Detector, on_source_val: list[Found], extra: dict[str, Tensor] | None = None
    ) -> None:
        if collectives.rank() == 0:
            save_model(path, detector, score_scale(on_source_val, self.validation["source_val"]).confident, extra)
        collectives.gather(None)

    def _copy(self, original: Path, path: Path) -> None:
        if collectives.rank() == 0:
            with atomic(path) as scratch:
                shutil.copyfile(original, scratch)
        collectives.gather(None)

"""A whole run: burn-in, adaptation, the scores before and after, and the model to deliver."""

import copy
import inspect
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..config import BURN_IN_SETTINGS, AdaptConfig, StageConfig, StrongConfig
from ..data.batches import Purpose, Steps, Stream, on_device
from ..data.dataset import Dataset
from ..data.geometry import training_canvas
from ..data.turning import turned_size
from ..detectors import DETECTORS
from ..detectors.base import Detector
from ..detectors.store import Model, initial_detector, load_model, save_model, weights_hash
from ..files import copy_file, fingerprint
from ..methods import method_class
from ..methods.base import Method
from ..methods.batch_norm import estimate_statistics
from ..methods.supervised import BASELINES, SourceOnly
from ..remote import locate
from ..structures import ScoreScale
from . import collectives, selection
from .choices import settled, turn_notice, zoom_notice
from .events import Delivered, Event, Notice, Scored
from .job import BURN_IN, CHECKPOINTS, FINAL, LEADER, MODEL, START, TARGET_BN, Job
from .judge import Judge
from .loop import train_stage
from .probe import Probe
from .runtime import Runtime

# Raise one when the same settings would give another result, so that cached ones are not reused.
BURN_IN_REVISION, BASELINE_REVISION = 2, 10
STATISTICS_BATCHES, STATISTICS_BATCH = 24, 16
# Of the models that `final` is compared with.
FILES = {"burn_in": BURN_IN, "target_turn": BURN_IN, "target_bn": TARGET_BN, "target_zoom": BURN_IN, "teacher": LEADER}


def starting_detector(job: Job) -> Detector:
    return initial_detector(job.config, job.classes, Dataset(job.labelled))


class Run:
    """Every worker makes one of these and exhausts `events`."""

    def __init__(self, job: Job, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Once `should_stop` is true on any worker, all end their step, write a checkpoint and raise `Stopped`."""
        self.job, self.config, self.out = job, job.config, locate(job.out)
        self.runtime = Runtime.choose(job.config.run)
        self.source, self.target = Dataset(job.labelled), Dataset(job.target)
        self.kind = SourceOnly if job.on_target_alone else method_class(job.config.method)
        self.judge = Judge(job, self.runtime)
        self.train = partial(train_stage, runtime=self.runtime, folder=self.out / CHECKPOINTS, should_stop=should_stop)

    def events(self) -> Iterator[Event]:
        config, kind = self.config, self.kind
        first, last = config.burn_in.steps, config.burn_in.steps + config.adapt.steps

        burn_in = yield from self._burn_in()
        renormalised = self._baselines(self.runtime.place(burn_in.detector), burn_in.min_score)
        measured, turn = renormalised.note, renormalised.detector.spec.turn
        source_scale, inverted = ScoreScale(*measured["source_scale"]), measured.get("inverted", False)
        earlier = [Scored(**{**scored, "step": first}) for scored in measured["scored"]]
        earlier, turn, zoom = (earlier, turn, measured.get("zoom", 1.0)) if kind.uses_target else (earlier[:1], 0, 1.0)
        yield from earlier
        if turn:
            yield turn_notice(turn, config)
        if zoom != 1:
            yield zoom_notice(zoom, config)
        starts = burn_in.detector.turned(turn), self.runtime.place(renormalised.detector)
        probes = (self.judge.probe(detector, source_scale.confident) for detector in starts)
        of_starts = [each for each in earlier if each.row in ("target_turn" if turn else "burn_in", "target_bn")]
        stage = yield from settled(config, kind, inverted, of_starts, probes)
        score = partial(self.judge.score, inverted=inverted)
        by_domain = kind.uses_target and stage.batch_norm == "target"

        chooses = config.deliver == "best" and kind not in BASELINES
        leader = [Scored(**load_model(self.out / LEADER).note)] if self._exists(LEADER) else []

        def evaluate(step: int) -> Scored:
            scored, scale = score("teacher", step, teacher := method.deployed.zoomed(zoom))
            if chooses and all(selection.merit(scored) > selection.merit(other) for other in leader):
                self._save(LEADER, teacher, scale, **asdict(scored))
                leader[:] = [scored]
            return scored

        method, steps = self._stage(kind, starts[by_domain], stage, Purpose.SOURCE, source_scale, zoom)
        method.load_state_dict(burn_in.extra, strict=False)
        yield from self.train("adapt", method, steps, first_step=first, evaluate=evaluate)

        teacher = method.deployed.zoomed(zoom)
        teacher = self._with_target_statistics(teacher) if by_domain else teacher
        final, scale = score("final", last, teacher)
        if not kind.uses_target:
            for row, detector in self._untrained(self.judge.probe(teacher, scale.confident)).items():
                yield score(row, last, detector)[0]
        yield final
        chosen, reason = selection.choose(final, earlier + leader) if chooses else (final, "this run makes no choice")
        if chosen is not final:
            self._save(FINAL, teacher, scale)
            teacher, least, *_ = load_model(self.out / FILES[chosen.row])
            scale = ScoreScale(least)
            if chosen.row in ("target_turn", "target_zoom"):  # they share the burn-in's file
                teacher = teacher.turned(turn).zoomed(zoom if chosen.row == "target_zoom" else 1)
        self._save(MODEL, self.runtime.place(teacher), scale)
        models = {"before": (burn_in.detector, burn_in.min_score), "after": (teacher, scale.confident)}
        yield Delivered(
            **asdict(chosen),
            reason=f"Delivered {selection.named(chosen)}: {reason}.",
            examples=self.judge.examples(**models),
            harmony={name: self.judge.harmony(model) for name, (model, _) in models.items()},
        )

    def _burn_in(self) -> Generator[Event, None, Model]:
        """The source-trained detector: this run's own, another run's with the same inputs, or a new one."""
        if not self._exists(BURN_IN):
            detector = load_model(self.out / START).detector if self._exists(START) else starting_detector(self.job)
            kind = self.kind.burn_in(self.config)
            key = self._burn_in_key(kind, detector)
            if self._from_cache(key, BURN_IN):
                if self.config.burn_in.steps:
                    yield Notice("Reusing the burn-in of an earlier run with the same data and settings.")
            else:
                placed = self.runtime.place(detector)
                method, steps = self._stage(kind, placed, self.config.burn_in, Purpose.BURN_IN, ScoreScale())
                yield from self.train("burn_in", method, steps)
                self._save(BURN_IN, method.deployed, self.judge.scale(method.deployed), method.extra_state(), key)
        return load_model(self.out / BURN_IN)

    def _burn_in_key(self, kind: type[Method], start: Detector) -> str:
        config = asdict(self.config)
        return fingerprint(
            BURN_IN_REVISION,
            [config[section] for section in BURN_IN_SETTINGS],
            [asdict(start.spec), weights_hash(start), self.source.hash, self.judge.source_val.hash],
            [collectives.workers(), self.config.run.accumulate, self.runtime.device.type, self.runtime.precision],
            [inspect.getsource(type(start)) if start.spec.detector not in DETECTORS else None],
            [] if kind is SourceOnly else [inspect.getsource(kind), config["vt"], config["options"], self.target.hash],
        )

    def _baselines(self, burn_in: Detector, least: float) -> Model:
        """The burn-in with the target's statistics. Its note has what is measured before adaptation."""
        config = asdict(self.config)
        key = fingerprint(
            BASELINE_REVISION,
            [config[section] for section in ("seed", "data", "strong", "ap_rule")],
            [config["adapt"][name] for name in ("target_turn", "target_zoom", "invert")],
            [asdict(burn_in.spec), weights_hash(burn_in)],
            [data.hash for data in (self.judge.target, *self.judge.validation.values())],
            [collectives.workers(), self.runtime.device.type, self.runtime.precision],
        )
        if not self._exists(TARGET_BN) and not self._from_cache(key, TARGET_BN):
            inverted = (probe := self.judge.probe(burn_in, least)).inverted(self._with_target_statistics)
            models = {"burn_in": burn_in, **self._untrained(probe, inverted)}
            judged = {row: self.judge.score(row, 0, detector, inverted) for row, detector in models.items()}
            note = {
                "scored": [asdict(scored) for scored, _ in judged.values()],
                "source_scale": judged["burn_in"][1],
                "zoom": probe.zoom(inverted),
                "inverted": inverted,
            }
            self._save(TARGET_BN, models["target_bn"], judged["target_bn"][1], None, key, **note)
        return load_model(self.out / TARGET_BN)

    def _untrained(self, probe: Probe, inverted: bool = False) -> dict[str, Detector]:
        """By row, what the target gives the probe's detector without any training."""
        upright, zoom = probe.detector.turned(probe.turn), probe.zoom(inverted)
        return {
            **({"target_turn": upright} if probe.turn else {}),
            "target_bn": self._with_target_statistics(upright),
            **({"target_zoom": upright.zoomed(zoom)} if zoom != 1 else {}),
        }

    def _stage(
        self,
        kind: type[Method],
        detector: Detector,
        stage: StageConfig,
        purpose: Purpose,
        scale: ScoreScale,
        zoom: float = 1.0,
    ) -> tuple[Method, Steps]:
        source, target = self._stream(detector.for_source(), self.source, purpose, self.config.strong), None
        if kind.uses_target:
            target = self._stream(detector.zoomed(zoom), self.target, Purpose.TARGET, kind.target_view(self.config))
        if target is not None and stage.batch_norm == "mixed":  # one batch needs one canvas
            canvas = max(source.canvas[0], target.canvas[0]), max(source.canvas[1], target.canvas[1])
            source, target = replace(source, canvas=canvas), replace(target, canvas=canvas)
        if detector.spec.origin is not None:
            for parameter in detector.early_parameters(stage.freeze_stride):
                parameter.requires_grad_(False)
        torch.manual_seed(self.config.seed)
        config = replace(self.config, adapt=stage) if isinstance(stage, AdaptConfig) else self.config
        steps = Steps(source, target, collectives.rank(), collectives.workers(), bool(config.adapt.invert))
        return kind(detector, config, stage, scale), steps

    def _stream(self, detector: Detector, data: Dataset, purpose: Purpose, strong: StrongConfig) -> Stream:
        """Upright images of the detector's size. The canvas is the usual one, so a larger size costs no more."""
        spec = detector.spec
        canvas = turned_size(*training_canvas(data.sizes(), self.config.data), spec.turn)
        config = replace(self.config, data=replace(self.config.data, size=spec.size, short_side=spec.short_side))
        return Stream(data, config, canvas, purpose, strong, antialias=not spec.letterbox, turn=spec.turn)

    def _with_target_statistics(self, detector: Detector, inverted: bool = False) -> Detector:
        """A copy whose BatchNorm statistics are those of weak target views, or of their negatives."""
        stream = self._stream(detector, self.judge.target, Purpose.STATISTICS, self.config.strong)
        size = STATISTICS_BATCH
        batches = min(STATISTICS_BATCHES, -(-4 * len(self.target) // size))  # a small set needs only a few passes
        mine = range(collectives.rank(), batches, collectives.workers())
        rendered = self.runtime.ahead(stream.weak, (range(i * size, (i + 1) * size) for i in mine))
        views = (on_device(view, self.runtime.device) for view in rendered)
        views = (view._replace(images=1 - view.images) if inverted else view for view in views)
        detector = copy.deepcopy(detector)
        with self.runtime.autocast():
            estimate_statistics(detector, views)
        return detector

    def _exists(self, name: str) -> bool:
        return collectives.on_first_worker((self.out / name).exists)

    def _from_cache(self, key: str, name: str) -> bool:
        def fetch() -> bool:
            if self.job.cache is None or not (shared := locate(self.job.cache) / f"{key}.safetensors").exists():
                return False
            copy_file(shared, self.out / name)
            return True

        return collectives.on_first_worker(fetch)

    def _save(
        self,
        name: str,
        detector: Detector,
        scale: ScoreScale,
        extra: dict[str, Tensor] | None = None,
        key: str | None = None,
        **note: Any,
    ) -> None:
        """In the run's folder and, given a key, in the cache."""

        def write() -> None:
            save_model(self.out / name, detector, scale.confident, extra, **note)
            if key is not None and self.job.cache is not None:
                copy_file(self.out / name, locate(self.job.cache) / f"{key}.safetensors")

        collectives.on_first_worker(write)

"""`train`: one experiment, from the user's words to a tracked result."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from crossteach_trainers.config import Config
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.engine.events import Event, Notice, Progress, Saved, Scored
from crossteach_trainers.engine.job import MODEL, START, Job
from crossteach_trainers.errors import UserError

from . import cluster
from .console import duration, say, status_bar
from .cookbook import find_recipe
from .datasets import concerns, job_data, make_job
from .launch import launch
from .machine import absolute
from .plugins import check_pair
from .run_folder import CONFIG, RESULT, RunFolder, claim
from .settings import RECIPES, Experiment, Settings, anchored, build, check_exists, flatten, from_file
from .tracking import Tracker

Data = str | Path | Mapping[str, Any] | None
ROWS = ("burn_in", "target_bn", "final")
TARGET_EPOCHS = 12
ADAPT_STEP_COST = 2.3  # in burn-in steps, until one has been timed: two domains, and the teacher's pass


def train(
    experiment: str | Path | None = None,
    *,
    recipe: str | None = None,
    source: Data = None,
    target: Data = None,
    out: str | Path | None = None,
    source_val: Data = None,
    target_val: Data = None,
    method: str | None = None,
    detector: str | None = None,
    weights: str | Path | None = None,
    workers: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train on `source`, adapt to `target`, and return what `out/result.json` holds.

    `experiment` is a YAML file, and `recipe` the name of a paper's.
    The arguments replace its values, and `settings`, with keys such
    as `adapt.steps`, replace both. The same call again resumes the run, or returns its result.
    """
    started = time.monotonic()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # for the download of a backbone
    options = {"source": source, "target": target, "source_val": source_val, "target_val": target_val, "out": out}
    options |= {"recipe": recipe, "method": method, "detector": detector, "model.weights": weights}
    numbers = {"run.workers": workers, "seed": seed}
    given = {key: value for key, value in {**options, **numbers}.items() if value is not None}
    if experiment is not None:
        check_exists(absolute(experiment), "The experiment file")
    layers = [from_file(absolute(experiment))] if experiment is not None else []
    layers += [anchored(flatten(given)), anchored(flatten(settings or {}))]
    resolved = resolve(*layers)

    job = make_job(resolved)
    check_pair(job.config)
    data = job_data(job)
    if not resolved.recipe and not any("adapt.steps" in layer for layer in layers):
        resolved = _fit_steps(resolved, len(data["target"]))
        job = replace(job, config=resolved.config)
    hashes = {name: part.hash for name, part in data.items()}
    with claim(Path(job.out), job.config, list(job.classes), hashes) as folder:
        if (result := folder.result()) is not None:
            say(f"{job.out} holds this run, finished.")
            return result
        return _run(resolved, job, data, folder, lambda: folder.seconds + time.monotonic() - started)


def resolve(*layers: Settings) -> Experiment:
    """The user's settings over a recipe's, or else over the defaults for the hardware."""
    recipe = next((layer["recipe"] for layer in reversed(layers) if "recipe" in layer), None)
    if recipe is not None:
        layers = (find_recipe(str(recipe)).settings, *layers)
    given = {key for layer in layers for key, value in layer.items() if value}
    for name in ("source", "target", "out"):
        if not {name, f"{name}.path"} & given:
            raise UserError(f"--{name} is missing. `train` needs --source, --target and --out.")
    experiment = build(*layers)
    run = experiment.run
    gpus = 0 if run.device == "cpu" else cluster.gpus()
    # A cluster may grow to have the GPUs that it lacks now.
    if (gpus or run.device == "cuda") and gpus < run.workers and not cluster.is_external():
        raise UserError(
            f"Each worker needs a GPU, and this machine has {gpus} for {run.workers}. Or set run.device=cpu."
        )
    if gpus or run.device == "cuda":
        return build({} if recipe else from_file(RECIPES / "default-gpu.yaml"), *layers, {"run.device": "cuda"})
    own = RECIPES / f"default-cpu-{experiment.detector}.yaml"
    return build(from_file(own) if own.is_file() and not recipe else {}, *layers, {"run.device": "cpu"})


def _fit_steps(experiment: Experiment, target_images: int) -> Experiment:
    """A small target has little more to teach after a few epochs."""
    adapt, enough = experiment.adapt, TARGET_EPOCHS * target_images // experiment.data.batch
    return replace(experiment, adapt=replace(adapt, steps=min(adapt.steps, max(enough, adapt.steps // 3))))


def _run(
    experiment: Experiment, job: Job, data: dict[str, Dataset], folder: RunFolder, seconds: Callable[[], float]
) -> dict[str, Any]:
    from crossteach_trainers.detectors.store import save_model
    from crossteach_trainers.engine.run import starting_detector

    config, hardware = job.config, "GPU" if job.config.run.device == "cuda" else "CPU"
    basis = f"the recipe {experiment.recipe} on a {hardware}" if experiment.recipe else f"the {hardware} defaults"
    say(
        f"{config.method} on {config.detector}, with {basis}: "
        f"{config.burn_in.steps:,} burn-in and {config.adapt.steps:,} adaptation steps at {config.data.size} pixels.\n"
        f"{len(job.classes)} classes. Images: {', '.join(f'{name} {len(part):,}' for name, part in data.items())}"
        f"{' (source_val is held out of the source)' * (job.source.part == 'rest')}."
    )
    warnings = concerns(data, config.data)
    if experiment.recipe:
        warnings += find_recipe(experiment.recipe).unlike_the_paper({name: len(part) for name, part in data.items()})
    for warning in warnings:
        say(warning)
    start = starting_detector(job)
    about = {"weights": start.spec.origin or "random", "data": {name: part.hash for name, part in data.items()}}
    save_model(folder.path / START, start)
    del start

    tracker = Tracker(folder.path.name, job.classes, folder.run_id)
    folder.run_id = tracker.run_id
    folder.save(seconds())
    folder.save_config(experiment)
    scores, chosen = {}, dict[str, str]()
    with tracker.running():
        paths = {name: getattr(experiment, name).path for name in data if getattr(experiment, name)}
        tags = {"classes": list(job.classes), "weights": about["weights"], "out": job.out}
        tracker.describe(
            flatten({**asdict(config), "recipe": experiment.recipe, "path": paths, "hash": about["data"]}), tags
        )
        tracker.log_file(folder.path / CONFIG)
        with (
            status_bar("Starting", config.burn_in.steps + config.adapt.steps) as update,
            closing(launch(job)) as events,
        ):
            show = _Display(config, update)
            for event in events:
                show(event)
                tracker.log(event)
                if isinstance(event, Scored):
                    scores[event.row] = event.scores
                elif isinstance(event, Notice):
                    chosen |= event.chosen
                elif isinstance(event, Saved):
                    folder.save(seconds())
        tracker.log_model(folder.path / MODEL, config.detector)
        summary = {"run_id": tracker.run_id, "method": config.method, "detector": config.detector, "seed": config.seed}
        rows = {row: scores[row] for row in ROWS}
        details = {"classes": list(job.classes), **about, "chosen": chosen, "warnings": warnings}
        folder.save_result({**summary, "seconds": round(seconds(), 1), **rows, **details})
        tracker.log_file(folder.path / RESULT)
    (folder.path / START).unlink()
    return folder.result() or {}


class _Display:
    """Turns events into the progress bar's text."""

    def __init__(self, config: Config, update: Callable[[str, int, str], None]) -> None:
        self.config, self.update = config, update
        self.pace: dict[str, float] = {}  # seconds a step, by stage
        self.reports = 0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            say(event.text)
        elif isinstance(event, Scored):
            said = ", ".join(f"{split} {scores['ap50']:.1f}" for split, scores in event.scores.items())
            say(f"Step {event.step:,}, {event.row}: AP50 on {said}")
        elif isinstance(event, Progress):
            self.pace[event.stage] = (self.pace.get(event.stage, event.step_seconds) + event.step_seconds) / 2
            left = duration(self._seconds_left(event.step))
            self.reports += 1
            if self.reports == 3:  # the first steps are slow
                say(f"At this pace, training takes about {left} more.")
            title = "Burn-in" if event.stage == "burn_in" else "Adapting"
            self.update(title, event.step, f"loss {event.metrics.get('loss/total', float('nan')):.2f}, {left} left")

    def _seconds_left(self, step: int) -> float:
        burn_in, adapt = self.config.burn_in.steps, self.config.adapt.steps
        if step > burn_in:
            return (burn_in + adapt - step) * self.pace["adapt"]
        cost = 1 if self.config.method == "source-only" else ADAPT_STEP_COST
        return (burn_in - step + adapt * cost) * self.pace["burn_in"]

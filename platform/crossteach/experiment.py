"""`train`: one experiment, from the user's words to a tracked result."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

from crossteach_trainers.engine.events import Delivered, Event, Saved
from crossteach_trainers.engine.job import BURN_IN, LEADER, MODEL, START
from crossteach_trainers.remote import locate

from . import nodes
from .console import say
from .drawing import thumbnail
from .launch import launch
from .planning import Options, Plan, layers_of, make_plan
from .progress import displayed
from .reports.pages import report
from .run_folder import CONFIG, REPORT, RESULT, RunFolder, claim, read_result, write_config, write_stored
from .settings import flatten
from .store import check_given_store
from .tracking import Parent, Tracker


def train(experiment: str | Path | None = None, **options: Unpack[Options]) -> dict[str, Any]:
    """Train on `source`, adapt to `target`, and return what `out/result.json` holds.

    `experiment` is a YAML file. The options are `source`, `target`, `out`, `source_val`, `target_val`, `recipe`,
    `method`, `detector`, `weights`, `workers`, `seed`, and `settings` with keys such as `adapt.steps`.
    The same call again resumes the run, or returns its result.
    """
    started = time.monotonic()
    plan = make_plan(*layers_of(experiment, options))
    with closing(execute(plan, started)) as events, displayed(plan.job.config) as show:
        for event in events:
            show(event)
    return {**(read_result(locate(plan.job.out)) or {}), "out": plan.job.out}


def execute(plan: Plan, started: float, parent: Parent | None = None) -> Generator[Event, None, None]:
    """Bring the plan's folder and its MLflow run to their end. Closing this stops the run at a checkpoint.

    A run that has a parent leaves its checkpoints and its model out of MLflow.
    """
    with claim(plan) as folder, ExitStack() as stack:

        def seconds() -> float:
            return folder.seconds + time.monotonic() - started

        finished = read_result(folder.path) is not None
        if finished and not folder.untracked:
            say(f"{folder.path} holds this run, finished.")
            if not (folder.path / REPORT).exists():
                report(str(folder.path))
            return
        warnings = plan.warnings()
        for line in () if finished else (plan.introduction(), *warnings):
            say(line)
        nodes.check_job(plan.job)
        origin = _save_start(plan, folder)
        if parent is None:  # a study has checked it, and its trials wait out an outage
            check_given_store()
        events = None if finished else stack.enter_context(closing(launch(plan.job)))  # MLflow starts meanwhile

        tracker = Tracker(folder.path.name, folder.run_id, plan.job.classes, parent)
        folder.run_id, folder.untracked = tracker.run_id, True
        folder.save(seconds())
        write_config(folder.path / CONFIG, plan.experiment)
        with tracker.running():
            _describe(plan, tracker, origin)
            for event in folder.history:  # in case MLflow was down, or the last attempt was killed
                tracker.log(event)
            if events is not None:
                yield from _trained(plan, events, folder, tracker, seconds)
                about = {"weights": origin, "warnings": warnings, "seconds": round(seconds(), 1)}
                write_stored(folder.path / RESULT, folder.result(plan) | about)
            report(str(folder.path))
            for name in (RESULT, REPORT):
                tracker.log_file(folder.path / name)
            if parent is None:
                tracker.log_model(folder.path / MODEL)
        folder.untracked = not tracker.caught_up
        folder.save(seconds())
        for name in (START, LEADER):
            (folder.path / name).unlink(missing_ok=True)


def _save_start(plan: Plan, folder: RunFolder) -> str:
    """So that workers download nothing. Returns where the weights came from."""
    from crossteach_trainers.detectors.store import read_spec, save_model
    from crossteach_trainers.engine.run import starting_detector

    if (folder.path / BURN_IN).exists():
        return read_spec(folder.path / BURN_IN).origin or "random"
    save_model(folder.path / START, start := starting_detector(plan.job))
    return start.spec.origin or "random"


def _describe(plan: Plan, tracker: Tracker, origin: str) -> None:
    experiment, job = plan.experiment, plan.job
    paths = {name: getattr(experiment, name).path for name in plan.data if getattr(experiment, name)}
    tracker.describe(
        flatten({**asdict(job.config), "recipe": experiment.recipe, "path": paths, "hash": plan.hashes}),
        {"classes": list(job.classes), "weights": origin, "out": job.out},
    )
    tracker.log_file(locate(job.out) / CONFIG)


def _trained(
    plan: Plan, events: Generator[Event, None, None], folder: RunFolder, tracker: Tracker, seconds: Callable[[], float]
) -> Generator[Event, None, None]:
    with closing(events), _saved_after(folder, seconds):
        for event in events:
            if isinstance(event, Delivered):  # with the pictures, so that a report needs the folder alone
                pictured = [{**each, **thumbnail(plan.data["target"][each["index"]])} for each in event.examples]
                event = replace(event, examples=pictured)
            folder.history.append(event)
            tracker.log(event)
            if isinstance(event, Saved):
                folder.save(seconds())
            if isinstance(event, Saved) and tracker.parent is None:
                tracker.log_checkpoint(locate(event.path))
            yield event


@contextmanager
def _saved_after(folder: RunFolder, seconds: Callable[[], float]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(OSError):  # which may be why the run is ending
            folder.save(seconds())
        raise
    folder.save(seconds())

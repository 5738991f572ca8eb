"""Running a study's trials on Ray Tune. Each is a Ray Train run."""

import logging
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Generator
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.execution import class_cache
from ray.tune.schedulers import ASHAScheduler

from crossteach_trainers.engine.events import Progress, Scored
from crossteach_trainers.engine.job import BURN_IN, TARGET_BN
from crossteach_trainers.errors import TrainingError, UserError
from crossteach_trainers.remote import locate

from .. import cluster, signals
from ..console import LOG_LINE_SECONDS, say, stderr
from ..experiment import execute
from ..planning import Plan
from ..run_folder import read_result
from ..store import tracking_uri
from ..tracking import Parent
from .objectives import Objective
from .study import FIRST_SCORING, Study, Trial

REDUCTION = 4  # ASHA keeps a quarter of the trials at their first scoring, and a quarter again four times as far on
BEAT_SECONDS = 5  # Tune can stop a trial only between two of its results
_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",  # it prints a banner on stdout
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failed trial has no objective
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "180",  # time for a checkpoint
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the study's own file is what resumes it
}


class _Driver(tune.Trainable):  # type: ignore[misc]
    """One trial at a time. Its process is used again, and so imports its libraries once."""

    def setup(self, config: dict[str, Any], objective: Objective, parent: Parent, variables: dict[str, str]) -> None:
        os.environ.update(variables)
        self.objective, self.parent = objective, parent
        self.results = self._results(config["plan"]())

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.results.close()
        self.results = self._results(config["plan"]())
        return True

    def cleanup(self) -> None:
        self.results.close()

    def step(self) -> dict[str, Any]:
        try:
            return next(self.results)
        except Exception as error:  # one trial's failure must not end the others
            known = isinstance(error, UserError | TrainingError)
            return {"done": True, "failure": str(error) if known else repr(error)}

    def _results(self, plan: Plan) -> Generator[dict[str, Any], None, None]:
        def result(percent: float, scores: dict[str, Any], estimate: float | None) -> dict[str, Any]:
            # A list, since Tune flattens every dictionary.
            return {
                "percent": percent,
                "objective": self.objective.value(scores, estimate),
                "scored": [scores, estimate],
            }

        config, events = plan.job.config, execute(plan, time.monotonic(), self.parent)
        beaten = time.monotonic()
        try:
            for event in events:
                if isinstance(event, Progress) and time.monotonic() - beaten > BEAT_SECONDS:
                    beaten = time.monotonic()
                    yield {"at": f"step {event.step:,} of {config.burn_in.steps + config.adapt.steps:,}"}
                if isinstance(event, Scored) and event.row == "teacher":
                    yield result(
                        100 * (event.step - config.burn_in.steps) / config.adapt.steps, event.scores, event.estimate
                    )
        finally:
            events.close()
        stored = read_result(locate(plan.job.out)) or {}
        yield {
            **result(100, stored["delivered"], stored["selection"].get("estimate")),
            "done": True,
            "delivered": stored["selection"]["row"],
        }


class _Trials(tune.search.Searcher):  # type: ignore[misc]
    """Hands Tune the unfinished trials and then new ones, and keeps the study's file up to date."""

    def __init__(self, study: Study, waiting: list[Trial], more: Callable[[], Trial | None], concurrency: int) -> None:
        super().__init__("objective", "max")
        self.study, self.waiting, self.more, self.concurrency = study, waiting, more, concurrency
        self.running: dict[str, tuple[Trial, Plan]] = {}
        self.plans: dict[str, Plan] = {}
        self.said = time.monotonic()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Tune pickles its searcher, for a way of resuming that is not used

    def suggest(self, trial_id: str) -> Any:
        while len(self.running) < self.concurrency:
            if not self.waiting and (new := self.more()) is not None:
                self.waiting.append(new)
                self.study.trials.append(new)
            if not self.waiting:
                return self.FINISHED
            for trial in list(self.waiting):
                if (plan := self._planned(trial)) is not None and not self._should_wait(plan):
                    self.waiting.remove(trial)
                    self.running[trial_id], trial.state, trial.error = (trial, plan), "unfinished", None
                    self.study.save()
                    say(f"{trial.name} starts: {', '.join(f'{key}={value}' for key, value in trial.values.items())}")
                    return {"plan": lambda plan=plan: plan}  # a function, so that Tune does not look inside
            if self.waiting:
                break
        return None

    def _planned(self, trial: Trial) -> Plan | None:
        try:
            with stderr.capture():  # the study has said all that once
                self.plans[trial.name] = self.plans.get(trial.name) or self.study.plan(trial)
        except UserError as error:
            self.waiting.remove(trial)
            self._end(trial, {"failure": str(error)})
        return self.plans.get(trial.name)

    def _should_wait(self, plan: Plan) -> bool:
        """While another trial makes the burn-in that this one would share."""

        def has(each: Plan, file: str) -> bool:
            return (locate(each.job.out) / file).exists()

        alike = [other for _, other in self.running.values() if other.burn_in_key == plan.burn_in_key]
        if not alike or has(plan, BURN_IN):
            return False
        started = (other for other in self.plans.values() if other.burn_in_key == plan.burn_in_key)
        return not any(has(other, TARGET_BN) for other in started)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        trial, _ = self.running[trial_id]
        if "at" in result and time.monotonic() - self.said > LOG_LINE_SECONDS:
            self.said = time.monotonic()
            say(f"{trial.name}: {result['at']}")
        if "scored" in result:
            earlier = [point for point in trial.curve if point[0] < result["percent"]]
            trial.curve = [*earlier, (result["percent"], result["objective"])]
            trial.scores, trial.estimate = result["scored"]
            self.study.save()
            if not result.get("delivered"):
                say(f"{trial.name}: {result['objective']:.1f} at {result['percent']:.0f}% of adaptation")

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if result and result.get("delivered"):
            self.on_trial_result(trial_id, result)
        self._end(self.running.pop(trial_id)[0], {"failure": "Its process died."} if error or not result else result)

    def _end(self, trial: Trial, result: dict[str, Any]) -> None:
        trial.error, trial.delivered = result.get("failure"), result.get("delivered")
        trial.state = "failed" if trial.error else "finished" if result.get("delivered") else "stopped"
        self.study.save()
        say(f"{trial.name} {trial.state}: {trial.error or f'{trial.objective:.1f}'}")


class _Asha(ASHAScheduler):  # type: ignore[misc]
    """It knows the trials of earlier attempts, and lets the first, which has the defaults, run to its end."""

    def __init__(self, searcher: _Trials) -> None:
        super().__init__("percent", "objective", "max", 101, 100 * FIRST_SCORING, REDUCTION)
        self.searcher = searcher
        for trial in searcher.study.trials:
            self.on_trial_add(None, stand_in := SimpleNamespace(trial_id=trial.name))
            for percent, objective in trial.curve if trial.state != "unfinished" else ():
                super().on_trial_result(None, stand_in, {"percent": percent, "objective": objective})

    def on_trial_result(self, controller: Any, trial: Any, result: dict[str, Any]) -> Any:
        decision = super().on_trial_result(controller, trial, result)
        if self.searcher.running[trial.trial_id][0] is self.searcher.study.trials[0]:
            return self.CONTINUE
        if decision == self.STOP:  # Tune tells its searcher only of results after which a trial goes on
            self.searcher.on_trial_result(trial.trial_id, result)
        return decision


class _Until(tune.Stopper):  # type: ignore[misc]
    def __init__(self, interruptions: list[int], minutes: float | None) -> None:
        self.interruptions, self.deadline = interruptions, time.monotonic() + 60 * (minutes or float("inf"))

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return bool(self.interruptions) or time.monotonic() > self.deadline


def run_trials(
    study: Study,
    waiting: list[Trial],
    objective: Objective,
    concurrency: int,
    more: Callable[[], Trial | None] = lambda: None,
    asha: bool = False,
    minutes: float | None = None,
) -> None:
    """Run those that are `waiting`, and then whatever `more` gives. Ray is connected already."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Tune would copy AWS keys into its actors' runtime environment, which Ray logs and shows.
    class_cache.ENV_VARS_TO_PROPAGATE -= {name for name in class_cache.ENV_VARS_TO_PROPAGATE if name.startswith("AWS_")}
    searcher = _Trials(study, waiting, more, concurrency)
    variables = {
        name: value for name, value in os.environ.items() if name.startswith(("CROSSTEACH_", "MLFLOW_", "AWS_", "HF_"))
    }
    trainable = tune.with_parameters(
        _Driver,
        objective=objective,
        parent=Parent(study.tracker.run_id, {"chosen_by": objective.caveat} if study.kind == "sweep" else {}),
        variables={**variables, **cluster.QUIET, "MLFLOW_TRACKING_URI": tracking_uri()},
    )
    # No core, or drivers would starve the workers. And this node, which has the user's files and network.
    here = {f"node:{ray.util.get_node_ip_address()}": 0.001}
    with (
        tempfile.TemporaryDirectory(dir=cluster.scratch(), ignore_cleanup_errors=True) as folder,
        cluster.environment({**_TUNE, "TUNE_MAX_PENDING_TRIALS_PG": str(concurrency)}),
        warnings.catch_warnings(action="ignore"),
        signals.deferred() as interruptions,
    ):
        tune.run(
            trainable,
            name="study",
            storage_path=folder,
            resources_per_trial=tune.PlacementGroupFactory([here]),
            search_alg=searcher,
            scheduler=_Asha(searcher) if asha else None,
            num_samples=-1,
            reuse_actors=True,
            stop=_Until(interruptions, minutes),
            raise_on_failed_trial=False,
            verbose=0,
        )

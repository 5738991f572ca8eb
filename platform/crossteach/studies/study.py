"""A sweep's or a comparison's folder: its trials, and how far each has come."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from crossteach_trainers.engine.job import MODEL
from crossteach_trainers.remote import Location

from ..planning import Plan, make_plan
from ..run_folder import REPORT, RESULT, STATE, claimed, read_stored, write_stored
from ..settings import Settings
from ..tracking import Tracker

STUDY = "study.json"
FIRST_SCORING, SCORING = 1 / 8, 1 / 4  # when a sweep scores its trials, as shares of their adaptation
_STATUS = {"finished": "FINISHED", "stopped": "FINISHED", "failed": "FAILED", "unfinished": "KILLED"}


@dataclass
class Trial:
    name: str  # of its folder, too
    values: Settings  # what it changes
    state: Literal["unfinished", "finished", "stopped", "failed"] = "unfinished"
    # For each time that it was scored: the share of adaptation done, in percent, and the objective.
    curve: list[tuple[float, float]] = field(default_factory=list)
    scores: dict[str, Any] = field(default_factory=dict)  # the latest, or those of the delivered model
    estimate: float | None = None
    error: str | None = None
    delivered: str | None = None  # the row of the model that it delivered

    @property
    def objective(self) -> float | None:
        return self.curve[-1][1] if self.curve and self.state != "failed" else None


@dataclass
class Study:
    kind: str
    path: Location
    identity: dict[str, Any]
    layers: list[Settings]  # the settings that all trials share
    tracker: Tracker
    trials: list[Trial]
    started: float  # as if there had been one attempt

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 1)

    def folder(self, trial: Trial) -> Location:
        return self.path / "trials" / trial.name

    def plan(self, trial: Trial) -> Plan:
        return make_plan(*self.layers, trial.values, {"out": str(self.folder(trial))})

    def run_id(self, trial: Trial) -> str | None:
        state = self.folder(trial) / STATE
        return read_stored(state)["run_id"] if state.exists() else None

    def save(self) -> None:
        about = {"kind": self.kind, "run_id": self.tracker.run_id, "seconds": self.seconds, "identity": self.identity}
        write_stored(self.path / STUDY, {**about, "trials": list(map(asdict, self.trials))})


@contextmanager
def open_study(
    kind: str, path: Location, identity: dict[str, Any], layers: list[Settings], writes: Sequence[str]
) -> Iterator[Study]:
    """New, or as an earlier attempt left it, with its MLflow run open."""
    identity = {"the command": kind, **identity}
    with claimed(path, STUDY, identity, ("trials", RESULT, REPORT, MODEL, STATE, *writes)) as stored:
        trials = [Trial(**trial) for trial in stored.get("trials", [])]
        tracker = Tracker(path.name, stored.get("run_id"))
        study = Study(kind, path, identity, layers, tracker, trials, time.monotonic() - stored.get("seconds", 0))
        study.save()
        with tracker.running():
            try:
                yield study
            finally:
                study.save()
                for trial in study.trials:  # a trial does not know why it was stopped
                    if (run_id := study.run_id(trial)) is not None:
                        tracker.mark_child(run_id, _STATUS[trial.state], trial.state, trial.objective)

"""A run's folder: which experiment it holds, and how far that has come."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml

from crossteach_trainers.config import Config
from crossteach_trainers.engine.events import ROWS, Delivered, Event, Notice, Scored, as_json, from_json
from crossteach_trainers.engine.job import BURN_IN, CHECKPOINTS, FINAL, MODEL, TARGET_BN
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import check_format, write_json, write_text
from crossteach_trainers.remote import Location, locate

from .locks import hold
from .planning import Plan
from .settings import Experiment, flatten

FORMAT = 1
STATE, CONFIG, RESULT, HISTORY, REPORT = "run.json", "config.yaml", "result.json", "history.json", "report.html"
_NOT_ALWAYS_RECORDED = ("deliver", "adapt.invert", "adapt.target_turn", "the weights file")


@dataclass
class RunFolder:
    path: Location
    identity: dict[str, Any]  # what must not change when the run resumes
    run_id: str | None = None
    seconds: float = 0.0  # spent in earlier attempts
    history: list[Event] = field(default_factory=list)
    untracked: bool = False  # whether MLflow still lacks something

    def save(self, seconds: float) -> None:
        # A resumed run repeats what came after its checkpoint.
        once = {
            (type(e), getattr(e, "row", None), getattr(e, "step", None), getattr(e, "text", None)): e
            for e in self.history
        }
        self.history = list(once.values())
        write_stored(self.path / HISTORY, {"events": [as_json(event) for event in self.history]}, indent=None)
        state = {"run_id": self.run_id, "seconds": seconds, "untracked": self.untracked, "identity": self.identity}
        write_stored(self.path / STATE, state)

    def result(self, plan: Plan) -> dict[str, Any]:
        """Of a finished history."""
        config, scored = plan.job.config, [event for event in self.history if isinstance(event, Scored)]
        delivered = next(event for event in self.history if isinstance(event, Delivered))
        rows = {event.row: event.scores for event in scored}
        return {
            **{"run_id": self.run_id, "method": config.method, "detector": config.detector, "seed": config.seed},
            **{row: rows[row] for row in ROWS if row in rows},
            "delivered": delivered.scores,
            "selection": {
                **{key: getattr(delivered, key) for key in ("row", "step", "estimate", "reason")},
                "candidates": [{"row": each.row, "step": each.step, "estimate": each.estimate} for each in scored],
            },
            "classes": list(plan.job.classes),
            "data": plan.hashes,
            "chosen": {k: v for event in self.history if isinstance(event, Notice) for k, v in event.chosen.items()},
        }


def write_stored(path: Location, content: dict[str, Any], indent: int | None = 2) -> None:
    write_json(path, {"format": FORMAT, **content}, indent)


def read_stored(path: Location) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        check_format(path, content["format"], FORMAT)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} was not written by crossteach, or is damaged. Choose another --out.") from error
    return content


def write_config(path: Location, experiment: Experiment) -> None:
    """As a file that `train` accepts."""
    content = json.loads(json.dumps(asdict(experiment)))  # tuples as lists
    write_text(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


def read_result(folder: Location) -> dict[str, Any] | None:
    """None unless the run has finished."""
    if not ((folder / RESULT).exists() and (folder / MODEL).exists()):
        return None
    result = read_stored(folder / RESULT)
    unchosen = {"row": "final", "reason": "Delivered the final teacher: this run made no choice.", "candidates": []}
    return {
        **result,
        "delivered": result.get("delivered", result["final"]),
        "selection": result.get("selection", unchosen),
    }


def read_history(folder: Location) -> list[Event]:
    return list(map(from_json, read_stored(folder / HISTORY)["events"])) if (folder / HISTORY).exists() else []


def _settings(config: Config) -> dict[str, Any]:
    """Those that decide the result. `run` only says how it is computed."""
    flat = flatten(json.loads(json.dumps(asdict(config))))
    return {key: value for key, value in flat.items() if not key.startswith("run.")}


def identity_of(plan: Plan) -> dict[str, Any]:
    data = {f"the {name} data": value for name, value in plan.hashes.items()}
    return {**_settings(plan.job.config), "classes": list(plan.job.classes), **data, "the weights file": plan.weights}


def differences(stored: dict[str, Any], identity: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """A setting that is newer than the stored run had its default there."""
    earlier = {**_settings(Config()), **{key: identity.get(key) for key in _NOT_ALWAYS_RECORDED}, **stored}
    return {
        key: (earlier.get(key), identity.get(key))
        for key in earlier | identity
        if earlier.get(key) != identity.get(key)
    }


@contextmanager
def claimed(path: Location, state: str, identity: dict[str, Any], writes: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The folder, for this process alone. Yields its `state` file's content, or nothing if the folder is new."""
    if isinstance(path, Path) and "runtime_resources" in path.parts:
        raise UserError(
            "--out is inside the job's working directory, which Ray deletes. Give an s3:// address or an absolute path."
        )
    with hold(path):
        stored = read_stored(path / state) if (path / state).exists() else {}
        if stored and (changed := list(differences(stored["identity"], identity).items())):
            listed = "; ".join(f"{key} was {before} and is now {now}" for key, (before, now) in changed[:6])
            raise UserError(f"{path} holds a different run: {listed}. Choose another --out, or delete that folder.")
        if not stored and (taken := [name for name in writes if (path / name).exists()]):
            raise UserError(
                f"{path} holds something else, and its {taken[0]} would be overwritten. Choose another --out."
            )
        yield stored


@contextmanager
def claim(plan: Plan) -> Iterator[RunFolder]:
    """The plan's folder. It is new, or holds this same experiment on the same data."""
    path, identity = locate(plan.job.out), identity_of(plan)
    writes = (CONFIG, RESULT, HISTORY, REPORT, MODEL, BURN_IN, TARGET_BN, FINAL, CHECKPOINTS)
    with claimed(path, STATE, identity, writes) as state:
        for leftover in (*path.glob(".*.partial"), *(path / CHECKPOINTS).glob(".*")):  # from a run that was killed
            leftover.unlink()
        earlier = state.get("run_id"), state.get("seconds", 0.0), read_history(path), state.get("untracked", False)
        yield RunFolder(path, identity, *earlier)

"""A run's folder: which experiment it holds, and how far that has come."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from crossteach_trainers.config import Config
from crossteach_trainers.engine.job import BURN_IN, CHECKPOINTS, MODEL
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import atomic, check_format, write_json

from .settings import Experiment, flatten

FORMAT = 1
STATE, CONFIG, RESULT = "run.json", "config.yaml", "result.json"


@dataclass
class RunFolder:
    path: Path
    identity: dict[str, Any]  # what must not change when the run resumes
    run_id: str | None = None
    seconds: float = 0.0  # spent in earlier attempts

    def save(self, seconds: float) -> None:
        state = {"format": FORMAT, "run_id": self.run_id, "seconds": seconds, "identity": self.identity}
        write_json(self.path / STATE, state)

    def save_config(self, experiment: Experiment) -> None:
        """As a file that `train` accepts."""
        with atomic(self.path / CONFIG) as scratch:
            content = json.loads(json.dumps(asdict(experiment)))  # tuples as lists
            scratch.write_text(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), "utf-8")

    def save_result(self, result: dict[str, Any]) -> None:
        write_json(self.path / RESULT, {"format": FORMAT, **result})

    def result(self) -> dict[str, Any] | None:
        return _read(self.path / RESULT) if (self.path / RESULT).exists() and (self.path / MODEL).exists() else None


def _read(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        check_format(path, content["format"], FORMAT)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} was not written by crossteach, or is damaged. Choose another --out.") from error
    return content


def _settings(config: Config) -> dict[str, Any]:
    """Those that decide the result. `run` only says how it is computed."""
    flat = flatten(json.loads(json.dumps(asdict(config))))
    return {key: value for key, value in flat.items() if not key.startswith("run.")}


@contextmanager
def claim(path: Path, config: Config, classes: list[str], data: dict[str, str]) -> Iterator[RunFolder]:
    """The folder, for this process alone. It is new, or holds this same experiment on the same data."""
    identity = {**_settings(config), "classes": classes, **{f"the {name} data": value for name, value in data.items()}}
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another run is using {path}. Wait for it, or choose another --out.") from error
    except OSError as error:
        raise UserError(f"--out: {path} cannot be a folder to write in: {error.strerror}.") from error
    with lock:
        folder = RunFolder(path, identity)
        if (path / STATE).exists():
            state = _read(path / STATE)
            earlier = {**_settings(Config()), **state["identity"]}  # a setting newer than the run has its default
            if changed := [key for key in {**earlier, **identity} if earlier.get(key) != identity.get(key)]:
                listed = "; ".join(
                    f"{key} was {earlier.get(key)} and is now {identity.get(key)}" for key in changed[:6]
                )
                raise UserError(f"{path} holds a different run: {listed}. Choose another --out, or delete that folder.")
            folder.run_id, folder.seconds = state["run_id"], state["seconds"]
        elif taken := [name for name in (CONFIG, RESULT, MODEL, BURN_IN, CHECKPOINTS) if (path / name).exists()]:
            raise UserError(
                f"{path} is not a run's folder, and its {taken[0]} would be overwritten. Choose another --out."
            )
        for leftover in (*path.glob(".*.partial"), *path.glob(f"{CHECKPOINTS}/.*")):  # from a run that was killed
            leftover.unlink()
        yield folder

"""One run's record in MLflow."""

import re
import socket
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import crossteach_trainers
from crossteach_trainers.engine.events import Delivered, Event, Notice, Progress, Scored
from crossteach_trainers.files import on_disk
from crossteach_trainers.remote import Location

from .console import say
from .courier import Courier
from .plugins import files_of
from .store import mlflow_module, open_store

LIBRARIES = ("crossteach", "torch", "torchvision", "timm", "ultralytics", "ray", "mlflow", "pyarrow")
MODEL_NEEDS = ("torch", "torchvision", "timm", "safetensors", "pyarrow", "pillow", "numpy", "filelock")
# How long to wait at the end for an MLflow that does not answer.
PATIENCE_SECONDS = {"FINISHED": 60, "FAILED": 10, "KILLED": 10}
TRIAL_PATIENCE_SECONDS = 900  # at its start, or an outage would fail one trial after another


class Parent(NamedTuple):
    """A sweep's or a comparison's run."""

    run_id: str
    tags: dict[str, str]  # for each of its children


def metric_names(classes: Sequence[str]) -> list[str]:
    """Each class's name as MLflow allows it in a key, and still its own."""
    names = [re.sub(r"[^\w\- ]", "_", name)[:100] for name in classes]
    return [f"{name}.{i}" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _process(pid: int | None = None) -> str:
    process = psutil.Process(pid)
    return f"{process.pid} {process.create_time() - psutil.boot_time():.0f}"


def _machine() -> str:
    """Where a process's id means the same: containers may share a host's name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}".strip()


class Tracker:
    """Given the id of an earlier attempt, it goes on with that run. Once it is made, no call waits for MLflow."""

    def __init__(
        self, name: str, run_id: str | None, classes: Sequence[str] = (), parent: Parent | None = None
    ) -> None:
        self.client, experiment = open_store(TRIAL_PATIENCE_SECONDS if parent else 0)
        self.parent, self.caught_up = parent, False
        self.class_keys = dict(zip(classes, metric_names(classes), strict=True))
        self._end_abandoned_runs(experiment)
        owner = {"host": _machine(), "process": _process()}  # from the start, in case it is killed at once
        tags = owner | ({"mlflow.parentRunId": parent.run_id, **parent.tags} if parent else {})
        run = self._earlier(run_id) or self.client.create_run(experiment, run_name=name, tags=tags)
        self.run_id: str = run.info.run_id
        self._params: dict[str, str] = run.data.params
        # Each metric's last step, so that a resumed run repeats none.
        self._logged: dict[str, int] = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        self._checkpoint: Location | None = None  # the newest that is not sent yet
        self._courier = Courier()
        self.describe({}, owner)
        self._courier.send(partial(self.client.update_run, self.run_id, status="RUNNING"))

    def _earlier(self, run_id: str | None) -> Any:
        try:
            run = self.client.get_run(run_id) if run_id else None
        except mlflow_module().MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            return None  # it is in another store
        return run if run is not None and run.info.lifecycle_stage == "active" else None

    def _end_abandoned_runs(self, experiment: str) -> None:
        """A process that is killed outright cannot say so, and so the next on its machine does."""
        for run in self.client.search_runs([experiment], "attributes.status = 'RUNNING'"):
            if run.data.tags.get("host") == _machine() and (owner := run.data.tags.get("process")):
                with suppress(psutil.NoSuchProcess):
                    if _process(int(owner.split()[0])) == owner:
                        continue
                self.client.set_terminated(run.info.run_id, "KILLED")

    @contextmanager
    def running(self) -> Iterator[None]:
        status = "FAILED"
        try:
            yield
            status = "FINISHED"
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            status = "KILLED"
            raise
        finally:
            self._courier.send(partial(self.client.set_terminated, self.run_id, status))
            self.caught_up = self._courier.finish(PATIENCE_SECONDS[status])
            if not self.caught_up:
                say("MLflow lacks some of this run. All is in the run's folder, and the same command again sends it.")

    def mark_child(self, run_id: str, status: str, state: str, objective: float | None) -> None:
        if objective is not None:
            self._courier.send(partial(self.client.log_metric, run_id, "objective", objective))
        self._courier.send(partial(self.client.set_tag, run_id, "state", state))
        self._courier.send(partial(self.client.update_run, run_id, status))

    def describe(self, params: dict[str, Any], tags: dict[str, Any]) -> None:
        entities = mlflow_module().entities
        if params:
            versions = {f"version.{name}": version(name) for name in LIBRARIES}
            tags = {**tags, **versions, "version.python": sys.version.split()[0]}
        new = [entities.Param(key, str(value)[:6000]) for key, value in params.items() if key not in self._params]
        marks = [entities.RunTag(key, str(value)[:6000]) for key, value in tags.items()]
        self._courier.send(partial(self.client.log_batch, self.run_id, params=new, tags=marks))

    def log(self, event: Event) -> None:
        if isinstance(event, Progress):
            by_class = {
                f"{name}/{key}": value
                for name, values in event.class_metrics.items()
                for key, value in zip(self.class_keys.values(), values, strict=True)
            }
            self.log_metrics(event.metrics | by_class, event.step)
        elif isinstance(event, Scored):
            # The teacher's scores make one curve from burn-in to the end, and each row also stands alone.
            for row in {event.row, "teacher"} if event.is_teacher else {event.row}:
                self.log_metrics(self._flat_scores(row, event), event.step)
        elif isinstance(event, Delivered):
            self.log_metrics(self._flat_scores("delivered", event), event.step)
            self.describe({}, {"delivered": event.reason})
        elif isinstance(event, Notice) and event.chosen:
            self.describe({}, {f"chosen.{key}": value for key, value in event.chosen.items()})

    def _flat_scores(self, row: str, event: Scored | Delivered) -> dict[str, float]:
        flat = {} if event.estimate is None else {f"{row}/label_free": event.estimate}
        for split, scores in event.scores.items():
            flat |= {f"{row}/{split}/{kind}": scores[kind] for kind in ("ap50", "ap")}
            flat |= {
                f"{row}/{split}/class_ap50/{self.class_keys[c]}": own["ap50"] for c, own in scores["per_class"].items()
            }
        return flat

    def log_metrics(self, values: dict[str, float], step: int) -> None:
        new = {key: value for key, value in values.items() if step > self._logged.get(key, -1)}
        self._logged |= dict.fromkeys(new, step)
        now, metric = int(time.time() * 1000), mlflow_module().entities.Metric
        if new:
            metrics = [metric(key, value, now, step) for key, value in new.items()]
            self._courier.send(partial(self.client.log_batch, self.run_id, metrics))

    def log_checkpoint(self, path: Location) -> None:
        """Under one name, so that the store holds one checkpoint a run."""

        def upload() -> None:
            if path == self._checkpoint:  # or a newer one is on the way
                with suppress(FileNotFoundError), on_disk(path) as file, tempfile.TemporaryDirectory() as folder:
                    (link := Path(folder, "latest.safetensors")).symlink_to(file)
                    self.client.log_artifact(self.run_id, str(link), "checkpoints")

        self._checkpoint = path
        self._courier.send(upload)

    def log_file(self, path: Location) -> None:
        def upload() -> None:
            with on_disk(path) as file:
                self.client.log_artifact(self.run_id, str(file))

        self._courier.send(upload)

    def log_model(self, path: Location) -> None:
        """As a pyfunc model that carries its own code, at runs:/<id>/model."""
        folder = tempfile.TemporaryDirectory()  # it goes when the upload below is done with
        with on_disk(path) as file:
            _save_pyfunc(Path(folder.name, "model"), file)

        def upload() -> None:
            self.client.log_artifacts(self.run_id, f"{folder.name}/model", "model")
            folder.cleanup()

        self._courier.send(upload)


def _save_pyfunc(folder: Path, file: Path) -> None:
    from crossteach_trainers.detectors.store import read_spec

    mlflow, spec = mlflow_module(), read_spec(file)
    schema = mlflow.types.schema
    parts = {
        "boxes": schema.Array(schema.Array("double")),
        "labels": schema.Array("string"),
        "scores": schema.Array("double"),
    }
    signature = mlflow.models.ModelSignature(
        schema.Schema([schema.ColSpec("binary", "image")]),
        schema.Schema([schema.ColSpec(kind, name) for name, kind in parts.items()]),
        schema.ParamSchema([schema.ParamSpec("min_score", "double", -1.0)]),  # below 0: the model's own
    )
    needs = (*MODEL_NEEDS, *(["ultralytics"] if spec.network else []))
    with warnings.catch_warnings(record=True):  # advice on signatures
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=str(Path(__file__).with_name("mlflow_model.py")),
            artifacts={"model": str(file)},
            code_paths=[*crossteach_trainers.__path__, *files_of(spec.detector)],
            signature=signature,
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needs],
        )

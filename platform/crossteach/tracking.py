"""MLflow: the store, one run's record in it, and the UI."""

import logging
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

import crossteach_trainers
from crossteach_trainers.engine.events import Event, Notice, Progress, Saved, Scored
from crossteach_trainers.engine.job import MODEL
from crossteach_trainers.errors import UserError

from .console import say
from .machine import data_folder
from .plugins import files_of

EXPERIMENT = "crossteach"
LIBRARIES = ("crossteach", "torch", "torchvision", "timm", "ultralytics", "ray", "mlflow", "pyarrow")
MODEL_NEEDS = ("torch", "torchvision", "timm", "safetensors", "pyarrow", "pillow", "numpy")
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{data_folder() / 'mlflow.db'}"


@cache
def _mlflow() -> Any:
    for name, value in _QUIET.items():  # MLflow reads these as it is imported
        os.environ.setdefault(name, value)
    import mlflow

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return mlflow


def open_store() -> tuple[Any, str]:
    """A client, and the experiment's id."""
    mlflow, uri, name = _mlflow(), tracking_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    data_folder().mkdir(parents=True, exist_ok=True)
    # Left to itself, a SQLite store puts artifacts in ./mlruns, wherever that is.
    beside = (
        (Path(uri.removeprefix("sqlite:///")).resolve().parent / "artifacts").as_uri()
        if uri.startswith("sqlite:")
        else None
    )
    try:
        with FileLock(data_folder() / ".mlflow.lock"):  # processes race to create the database
            client = mlflow.MlflowClient(uri)
            found = client.get_experiment_by_name(name)
            if found is not None and found.lifecycle_stage != "active":
                client.restore_experiment(found.experiment_id)
            return client, found.experiment_id if found else client.create_experiment(name, beside)
    except mlflow.MlflowException as error:
        hidden = re.sub(r"//[^/@\s]*@", "//", f"MLflow cannot use {uri}: {error.message[:300]}")
        raise UserError(hidden) from error


def metric_names(classes: Sequence[str]) -> list[str]:
    """Each class's name as MLflow allows it in a key, and still its own."""
    names = [re.sub(r"[^\w\- ]", "_", name)[:100] for name in classes]
    return [f"{name}.{i}" if names.count(name) > 1 else name for i, name in enumerate(names)]


class Tracker:
    """One run in MLflow. Given the id of an earlier attempt, it goes on with that run."""

    def __init__(self, name: str, classes: Sequence[str], run_id: str | None) -> None:
        self.client, experiment = open_store()
        self.class_keys = dict(zip(classes, metric_names(classes), strict=True))
        self._logged: dict[str, int] = {}  # each metric's last step, so that a resumed run repeats none
        if (run := self._earlier(run_id)) is None:
            self.run_id: str = self.client.create_run(experiment, run_name=name).info.run_id
            self._params: dict[str, str] = {}
        else:
            self.run_id, self._params = run.info.run_id, run.data.params
            self._logged = {metric.key: metric.step for metric in run.data.to_proto().metrics}
            self.client.update_run(self.run_id, status="RUNNING")

    def _earlier(self, run_id: str | None) -> Any:
        try:
            run = self.client.get_run(run_id) if run_id else None
        except _mlflow().MlflowException:  # it is in another store
            return None
        return run if run is not None and run.info.lifecycle_stage == "active" else None

    @contextmanager
    def running(self) -> Iterator[None]:
        status = "FAILED"
        try:
            yield
            status = "FINISHED"
        except (KeyboardInterrupt, SystemExit):
            status = "KILLED"
            raise
        finally:
            self.client.set_terminated(self.run_id, status)

    def describe(self, params: dict[str, Any], tags: dict[str, Any]) -> None:
        entities = _mlflow().entities
        tags = {
            **tags,
            **{f"version.{name}": version(name) for name in LIBRARIES},
            "version.python": sys.version.split()[0],
        }
        self.client.log_batch(
            self.run_id,
            params=[entities.Param(key, str(value)[:6000]) for key, value in params.items() if key not in self._params],
            tags=[entities.RunTag(key, str(value)[:6000]) for key, value in tags.items()],
        )

    def log(self, event: Event) -> None:
        if isinstance(event, Progress):
            by_class = {
                f"{name}/{key}": value
                for name, values in event.class_metrics.items()
                for key, value in zip(self.class_keys.values(), values, strict=True)
            }
            self._metrics(event.metrics | by_class, event.step)
        elif isinstance(event, Scored):
            # The teacher's scores make one curve from burn-in to the end, and each row also stands alone.
            for row in {event.row} if event.row == "target_bn" else {event.row, "teacher"}:
                self._metrics(self._flat_scores(row, event), event.step)
        elif isinstance(event, Notice):
            for key, value in event.chosen.items():
                self.client.set_tag(self.run_id, f"chosen.{key}", value)
        elif isinstance(event, Saved):
            self._log_checkpoint(Path(event.path))

    def _flat_scores(self, row: str, event: Scored) -> dict[str, float]:
        flat: dict[str, float] = {}
        for split, scores in event.scores.items():
            flat |= {f"{row}/{split}/{kind}": scores[kind] for kind in ("ap50", "ap")}
            flat |= {
                f"{row}/{split}/class_ap50/{self.class_keys[c]}": own["ap50"] for c, own in scores["per_class"].items()
            }
        return flat

    def _metrics(self, values: dict[str, float], step: int) -> None:
        new = {key: value for key, value in values.items() if step > self._logged.get(key, -1)}
        self._logged |= dict.fromkeys(new, step)
        now, metric = int(time.time() * 1000), _mlflow().entities.Metric
        self.client.log_batch(self.run_id, [metric(key, value, now, step) for key, value in new.items()])

    def _log_checkpoint(self, path: Path) -> None:
        """Under one name, so that the store holds one checkpoint a run."""
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, "latest.safetensors")
            link.symlink_to(path)
            try:
                self.client.log_artifact(self.run_id, str(link), "checkpoints")
            except FileNotFoundError:
                return  # a newer one has replaced it, and its event is on the way

    def log_file(self, path: Path) -> None:
        self.client.log_artifact(self.run_id, str(path))

    def log_model(self, file: Path, detector: str) -> None:
        """As a pyfunc model that carries its own code, at runs:/<id>/model."""
        mlflow = _mlflow()
        schema = mlflow.types.schema
        parts = {
            "boxes": schema.Array(schema.Array("double")),
            "labels": schema.Array("string"),
            "scores": schema.Array("double"),
        }
        signature = mlflow.models.ModelSignature(
            schema.Schema([schema.ColSpec("binary", "image")]),
            schema.Schema([schema.ColSpec(kind, name) for name, kind in parts.items()]),
        )
        needs = (*MODEL_NEEDS, *(["ultralytics"] if detector.startswith("yolo") else []))
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True):  # advice on signatures
            mlflow.pyfunc.save_model(
                f"{folder}/model",
                python_model=str(Path(__file__).with_name("mlflow_model.py")),
                artifacts={"model": str(file)},
                code_paths=[*crossteach_trainers.__path__, *files_of(detector)],
                signature=signature,
                pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needs],
            )
            self.client.log_artifacts(self.run_id, f"{folder}/model", "model")


def download_model(uri: str, folder: Path) -> Path:
    """The weights behind a `runs:/` or `models:/` URI. The model's code is not run."""
    mlflow = _mlflow()
    open_store()
    mlflow.set_tracking_uri(tracking_uri())
    try:
        found = Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(folder)))
    except (mlflow.MlflowException, OSError) as error:
        raise UserError(f"MLflow has no model at {uri}: {str(error)[:300]}") from error
    if (file := found if found.is_file() else next(found.rglob(MODEL), None)) is None:
        raise UserError(f"{uri} is not a crossteach model.")
    return file


def ui(port: int = 5000) -> None:
    """Serve MLflow's UI on loopback until interrupted."""
    if (uri := tracking_uri()).startswith(("http:", "https:")):
        say(f"Runs are tracked on a server that has its own UI: {re.sub('//[^/@]*@', '//', uri)}")
        return
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Port {port} cannot be used ({error}). Choose another with --port.") from error
    _, experiment = open_store()
    say(f"MLflow's UI is starting at http://127.0.0.1:{port}/#/experiments/{experiment}/runs (Ctrl-C stops it).")
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    command = [sys.executable, "-m", "mlflow", "server", *options]
    # The address goes through the environment, since it may hold a password.
    with subprocess.Popen(command, cwd=data_folder(), env={**os.environ, "MLFLOW_BACKEND_STORE_URI": uri}) as server:
        try:
            if server.wait():
                raise UserError(f"MLflow's server ended with status {server.returncode}.")
        finally:
            server.terminate()

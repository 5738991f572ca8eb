"""The MLflow store: opening it, fetching a model from it, and serving its UI."""

import logging
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from crossteach_trainers.engine.job import MODEL
from crossteach_trainers.errors import UserError

from .console import say, without_secrets
from .machine import absolute, data_folder

EXPERIMENT = "crossteach"
SQLITE = "sqlite:///"
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    # MLflow's own retries would hide an outage for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}


def tracking_uri() -> str:
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{data_folder() / 'mlflow.db'}"
    return f"{SQLITE}{absolute(uri.removeprefix(SQLITE))}" if uri.startswith(SQLITE) else uri


def check_given_store() -> None:
    """An address that the user gave may be a mistake."""
    if os.environ.get("MLFLOW_TRACKING_URI"):
        open_store()


def sqlite_file() -> Path | None:
    return Path(uri.removeprefix(SQLITE)) if (uri := tracking_uri()).startswith(SQLITE) else None


@cache
def mlflow_module() -> Any:
    for name, value in _QUIET.items():  # MLflow reads these as it is imported
        os.environ.setdefault(name, value)
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return mlflow


def open_store(patience: float = 0) -> tuple[Any, str]:
    """A client, and the experiment's id. It keeps trying for `patience` seconds."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with suppress(UserError):
            return _open_store()
        time.sleep(2)
    return _open_store()


def _open_store() -> tuple[Any, str]:
    mlflow, uri, name = mlflow_module(), tracking_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    data_folder().mkdir(parents=True, exist_ok=True)
    # Left to itself, a SQLite store puts artifacts in ./mlruns, wherever that is.
    beside = (database.resolve().parent / "artifacts").as_uri() if (database := sqlite_file()) else None
    try:
        with FileLock(data_folder() / ".mlflow.lock"):  # processes race to create the database
            client = mlflow.MlflowClient(uri)
            found = client.get_experiment_by_name(name)
            if found is not None and found.lifecycle_stage != "active":
                client.restore_experiment(found.experiment_id)
            return client, found.experiment_id if found else client.create_experiment(name, beside)
    except mlflow.MlflowException as error:
        raise UserError(without_secrets(f"MLflow cannot use {uri}: {error.message}")[:400]) from None


def download_model(uri: str, folder: Path) -> Path:
    """The weights behind a `runs:/` or `models:/` URI. The model's code is not run."""
    mlflow = mlflow_module()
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
        say(f"Runs are tracked on a server that has its own UI: {uri}")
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

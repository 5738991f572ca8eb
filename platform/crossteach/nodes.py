"""What a cluster's nodes can offer a job, and the set-ups that cannot work."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from crossteach_trainers.config import RunConfig
from crossteach_trainers.engine.job import Job
from crossteach_trainers.errors import UserError
from crossteach_trainers.remote import is_remote

from . import cluster
from .store import sqlite_file

T = TypeVar("T")
MOST_THREADS = 8
ANSWER_SECONDS = 45
LESS_MEMORY = "Raise run.accumulate, which keeps the experiment as it is, add workers, or lower data.size."
_ACCESS = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "ENDPOINT_URL", "ENDPOINT_URL_S3", "REGION")


def alive() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def pinned_to(node_id: str) -> dict[str, Any]:
    """Options for a task or an actor that takes no core."""
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node_id}}


def meeting_place() -> str:
    """Where a process group's members find the first. On a private cluster it is a file, which opens no port."""
    import ray
    from ray._common.network_utils import build_address, find_free_port

    if folder := cluster.scratch():
        return f"file://{folder}/store-{uuid.uuid4().hex}"
    return f"tcp://{build_address(ray.util.get_node_ip_address(), find_free_port())}"


def places(threads: int, on_gpu: bool) -> int:
    """How many workers fit now. A worker cannot span nodes."""
    sizes = [node["Resources"] for node in alive()]
    return int(sum(min(own.get("CPU", 0) // threads, own.get("GPU", 0) if on_gpu else float("inf")) for own in sizes))


def has_room(run: RunConfig) -> bool:
    return places(run.threads or 1, run.device == "cuda") >= run.workers


def equal_share(workers: int, on_gpu: bool) -> int:
    """The most cores that each of so many workers can have."""
    return next((threads for threads in range(MOST_THREADS, 0, -1) if places(threads, on_gpu) >= workers), 1)


def storage_access() -> dict[str, str]:
    names = [f"AWS_{name}" for name in (*_ACCESS, "DEFAULT_REGION", "EC2_METADATA_DISABLED")]
    return {name: os.environ[name] for name in names if name in os.environ}


def adopt(access: dict[str, str]) -> None:
    """A node with no S3 settings of its own takes the driver's."""
    if not any(f"AWS_{name}" in os.environ for name in (*_ACCESS, "PROFILE", "ROLE_ARN")):
        os.environ.update(access)


def on_each(function: Callable[..., T], *arguments: Any) -> dict[str, T | Exception]:
    """By each node's address: the function's result there, or what went wrong."""
    import ray

    task = ray.remote(function)
    calls = {
        name_of(node): task.options(**pinned_to(node["NodeID"]), max_retries=0).remote(*arguments) for node in alive()
    }
    ray.wait(list(calls.values()), num_returns=len(calls), timeout=ANSWER_SECONDS)
    answers: dict[str, T | Exception] = {}
    for name, call in calls.items():
        try:
            answers[name] = ray.get(call, timeout=0.1)
        except ray.exceptions.RayError as error:
            answers[name] = getattr(error, "cause", None) or error
            ray.cancel(call, force=True)
    return answers


def name_of(node: dict[str, Any]) -> str:
    return f"{node['NodeManagerAddress']} ({node['NodeID'][:6]})"


def unshared(folders: list[Path]) -> dict[Path, str]:
    """Those of the folders that are not this one on some node, each with such a node."""
    tokens = [folder / f".probe-{uuid.uuid4().hex}" if os.access(folder, os.W_OK) else folder for folder in folders]
    written = [token for token in tokens if token not in folders]
    try:
        for token in written:
            token.touch()
        seen = on_each(lambda paths: [os.path.exists(path) for path in paths], list(map(str, tokens)))  # noqa: PTH110
    finally:
        for token in written:
            token.unlink(missing_ok=True)
    return {
        folder: node
        for node, found in seen.items()
        if not isinstance(found, Exception)  # a node that does not answer gets no worker either
        for folder, exists in zip(folders, found, strict=True)
        if not exists
    }


def check_job(job: Job) -> None:
    """Refuse what could only hang, or lose its results."""
    if not cluster.is_external():
        return
    run = job.config.run
    with cluster.connected(1):
        if (most := cluster.most("CPU")) < run.workers * (run.threads or 1):
            raise UserError(
                f"The workers need {run.workers * (run.threads or 1)} cores, and the cluster can have at most {most}. "
                "Lower --workers or run.threads, or add nodes."
            )
        if len(alive()) == 1:
            return
        refs = (job.source, job.source_val, job.target, job.target_val)
        local = [Path(place) for place in (job.out, *(ref.folder for ref in refs if ref)) if not is_remote(place)]
        store = [database.parent] if (database := sqlite_file()) else []
        for folder in store:
            folder.mkdir(parents=True, exist_ok=True)
        for folder, node in unshared([*local, *store]).items():
            remedy = (
                "Give --out as s3://BUCKET/FOLDER, and the shards follow it there. Or put --out and CROSSTEACH_HOME on "
                "a disk that all nodes mount at the same path."
                if folder in local
                else "It holds the SQLite store of runs. Set MLFLOW_TRACKING_URI to an MLflow server."
            )
            raise UserError(f"{folder} is on this node's own disk, and the node {node} cannot see it. {remedy}")

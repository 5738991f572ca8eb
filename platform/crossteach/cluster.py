"""Getting a Ray cluster: the one at RAY_ADDRESS, or a private one that keeps to this machine."""

import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crossteach_trainers.errors import UserError

from .machine import cores

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
OBJECT_STORE_BYTES = 256 << 20  # images never pass through it

_SCRATCH = "CROSSTEACH_PRIVATE_RAY"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or Ray reports that its reports are off
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call after a shutdown starts a new cluster, with Ray's own defaults
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to loopback
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
    "RAY_enable_worker_prestart": "0",  # one for each core, and none would suit a run's environment
    "RAY_prestart_worker_first_driver": "0",
    "SPT_NOENV": "1",  # a process's new title then leaves its environment, by which the janitor knows it
}


def is_external() -> bool:
    """Ray sets the address in its own processes too, and those of a private cluster know it by their parent."""
    inside_private = scratch() is not None and "RAY_RAYLET_PID" in os.environ
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local") and not inside_private


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def scratch() -> str | None:
    """On a private cluster, a folder that all its processes see. They inherit the variable."""
    return os.environ.get(_SCRATCH)


def most(resource: str) -> int:
    """How much of it the connected cluster can ever have, counting the nodes that an autoscaler may add."""
    import ray

    scaled = ray._private.state.state.get_max_resources_from_cluster_config() or {}
    return int(max(scaled.get(resource, 0), ray.cluster_resources().get(resource, 0)))


def gpus() -> int:
    """How many a run could have."""
    if is_external():
        with connected(1):
            return most("GPU")
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@contextmanager
def connected(least_cpus: int, modules: Sequence[str] = ()) -> Iterator[None]:
    """`modules` are Python files and packages to send to the workers."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():  # the caller's own connection
        yield
        return
    shipped = {"py_modules": list(modules)} if modules else {}
    with environment(QUIET), _attached(shipped) if is_external() else _private(least_cpus, shipped):
        yield


@contextmanager
def _attached(runtime_env: dict[str, Any]) -> Iterator[None]:
    import ray

    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False, runtime_env=runtime_env)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"No Ray cluster answers at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


# One for the process: Ray reads its token once.
_TOKEN = secrets.token_hex(32)


@contextmanager
def _private(least_cpus: int, runtime_env: dict[str, Any]) -> Iterator[None]:
    # Ray's sockets live in the folder, and a socket's path holds about 100 bytes.
    short = "/tmp" if len(tempfile.gettempdir()) > 20 else None
    folder = tempfile.mkdtemp(prefix="ct", dir=short)
    janitor = [sys.executable, "-P", str(Path(__file__).with_name("janitor.py")), _SCRATCH, folder]
    with (
        subprocess.Popen(janitor, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL),
        environment({**_PRIVATE, "RAY_AUTH_TOKEN": _TOKEN, _SCRATCH: folder}),
    ):
        import ray

        # Ray reads its variable once, on import, and the caller may have imported it already.
        constants = ray._private.ray_constants
        open_to_others, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
        # Unless its home has this file, a Ray head probes the cloud providers' metadata addresses.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        home = str(Path.home())
        try:
            with environment({"HOME": folder, "PYTHONUSERBASE": site.getuserbase()}):
                ray.init(
                    "local",
                    num_cpus=max(cores(), least_cpus),
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    runtime_env={**runtime_env, "env_vars": {"HOME": home}},
                    _temp_dir=folder,
                    _node_ip_address="127.0.0.1",
                )
            yield
        finally:
            ray.shutdown()
            constants.ENABLE_RAY_CLUSTER = open_to_others

"""`check`: whether every node of the cluster could take part in a run."""

import platform
import shutil
import time
import uuid
from datetime import timedelta
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import crossteach_trainers
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import cache_folder, fingerprint, write_text
from crossteach_trainers.remote import Location, Remote, locate

from . import cluster, nodes
from .console import without_secrets
from .machine import located
from .store import open_store, sqlite_file, tracking_uri

PACKAGES = ("torch", "torchvision", "timm", "ray", "pyarrow", "numpy", "pillow")
REDUCED_MB, REDUCE_SECONDS = 16, 25


def check(out: str | Path | None = None) -> dict[str, Any]:
    """Look at each node, time an all-reduce over them, and try `out`, a run's folder-to-be, and MLflow.

    Returns `nodes`, `all_reduce`, `storage`, `tracking`, and the `problems` found.
    """
    problems: list[str] = []
    with cluster.connected(1):
        found = nodes.on_each(_describe)
        problems += [
            f"{name} cannot run crossteach: {about}" for name, about in found.items() if isinstance(about, Exception)
        ]
        described = {name: about for name, about in found.items() if not isinstance(about, Exception)}
        for key in ("python", "code", *PACKAGES):
            if len({about[key] for about in described.values()}) > 1:
                problems.append(
                    f"The nodes differ in {key}: {', '.join(f'{n} has {a[key]}' for n, a in described.items())}."
                )
        trials = {
            "all_reduce": _all_reduce,
            "storage": lambda: _storage(located(out)) if out else None,
            "tracking": _tracking,
        }
        results = {}
        for name, trial in trials.items():
            try:
                results[name] = trial()
            except Exception as error:  # whatever it is, the other checks are still wanted
                results[name] = None
                problems.append(
                    f"{name.replace('_', '-').capitalize()} failed: {str(error).strip().splitlines()[-1][:400]}"
                )
    return {"nodes": described, **results, "problems": list(map(without_secrets, problems))}


def _describe() -> dict[str, Any]:
    def installed(name: str) -> str:
        try:
            return version(name).partition("+")[0]
        except PackageNotFoundError:
            return "none"

    import ray

    sources = sorted(Path(crossteach_trainers.__file__).parent.rglob("*.py"))
    [node] = [node for node in nodes.alive() if node["NodeID"] == ray.get_runtime_context().get_node_id()]
    cache_folder().mkdir(parents=True, exist_ok=True)
    kinds = [name.partition(":")[2] for name in node["Resources"] if name.startswith("accelerator_type:")]
    return {
        **{
            "cores": int(node["Resources"].get("CPU", 0)),
            "gpus": " ".join([f"{node['Resources'].get('GPU', 0):.0f}", *kinds]),
        },
        **{"free_gb": round(shutil.disk_usage(cache_folder()).free / 1e9), "python": platform.python_version()},
        "code": fingerprint([file.read_text("utf-8") for file in sources])[:8],
        **{name: installed(name) for name in PACKAGES},
    }


class _Peer:
    def meeting_place(self) -> str:
        return nodes.meeting_place()

    def reduce(self, place: str, rank: int, size: int, backend: str) -> float:
        """Seconds for one all-reduce."""
        import torch
        import torch.distributed as dist

        dist.init_process_group(backend, place, timedelta(seconds=REDUCE_SECONDS), size, rank)
        times = []
        for _ in range(4):  # the first sets up the connections
            values, started = (
                torch.ones(REDUCED_MB * 250_000, device="cuda" if backend == "nccl" else "cpu"),
                time.perf_counter(),
            )
            dist.all_reduce(values)
            if values[-1].item() != size:
                raise RuntimeError("the sum is wrong")
            times.append(time.perf_counter() - started)
        dist.destroy_process_group()
        return min(times[1:])


def _all_reduce() -> dict[str, Any]:
    """Over every GPU or, without any, over one process on each node that has cores."""
    import ray

    on_gpus = [node for node in nodes.alive() for _ in range(int(node["Resources"].get("GPU", 0)))]
    hosts = on_gpus or [node for node in nodes.alive() if node["Resources"].get("CPU")]
    hosts, backend = hosts * 2 if len(hosts) == 1 and not on_gpus else hosts, "nccl" if on_gpus else "gloo"
    peers = [
        ray.remote(_Peer).options(**nodes.pinned_to(node["NodeID"]), num_gpus=int(bool(on_gpus))).remote()
        for node in hosts
    ]
    try:
        place = ray.get(peers[0].meeting_place.remote(), timeout=REDUCE_SECONDS)
        calls = [peer.reduce.remote(place, rank, len(peers), backend) for rank, peer in enumerate(peers)]
        seconds = max(ray.get(calls, timeout=REDUCE_SECONDS + 5))
    except ray.exceptions.RayError as error:
        raise UserError(
            f"{str(error).strip().splitlines()[-1][:200]} Are the GPUs free, and does {backend.upper()}_SOCKET_IFNAME "
            "name the interface between the nodes?"
        ) from error
    finally:
        for peer in peers:
            ray.kill(peer)
    return {"backend": backend, "processes": len(peers), "megabytes": REDUCED_MB, "seconds": round(seconds, 4)}


def _read_and_write(token: str, access: dict[str, str]) -> None:
    nodes.adopt(access)
    locate(token).read_bytes()
    write_text(own := locate(f"{token}-{uuid.uuid4().hex}"), "")
    own.unlink()


def _storage(out: Location) -> str:
    folder = out if isinstance(out, Remote) else next(place for place in (out, *out.parents) if place.exists())
    write_text(token := folder / f".probe-{uuid.uuid4().hex}", "")
    try:
        answers = nodes.on_each(_read_and_write, str(token), nodes.storage_access())
    finally:
        token.unlink()
    if failed := [f"{name} ({error!r})" for name, error in answers.items() if error is not None]:
        raise UserError(f"{out} is not shared with {failed[0]}. Use S3, or a disk that all nodes mount.")
    return f"every node reads and writes {out}"


def _tracking() -> str:
    """Only the driver's node talks to MLflow."""
    open_store()
    if (database := sqlite_file()) and nodes.unshared([database.parent]):
        raise UserError(f"{database} is on one node's own disk. Set MLFLOW_TRACKING_URI to an MLflow server.")
    return f"MLflow answers at {without_secrets(tracking_uri())}"

"""Sharing a cluster out among a study's trials."""

from collections.abc import Iterator
from contextlib import contextmanager

from crossteach_trainers.errors import UserError

from .. import cluster, nodes
from ..planning import Plan
from ..plugins import files_of
from .study import Study

MOST_ON_CPUS = 8  # trials at a time, unless the user says more: each takes gigabytes, and a search learns from the last


def check_counts(**counts: float | None) -> None:
    for name, count in counts.items():
        if count is not None and not count > 0:
            raise UserError(f"--{name} must be above 0, not {count}.")


@contextmanager
def shared_cluster(study: Study, base: Plan, names: list[str], trials: int, concurrency: int | None) -> Iterator[int]:
    """Connect, and give each trial its threads. Yields how many run at a time. `names` are methods and detectors."""
    run = base.job.config.run
    on_gpu, threads = run.device == "cuda", run.threads or 1
    with cluster.connected(run.workers * threads * (concurrency or 1), files_of(*names)):
        fitting = (
            cluster.most("GPU") if on_gpu else min(nodes.places(threads, False), MOST_ON_CPUS * run.workers)
        ) // run.workers
        concurrency = max(1, min(concurrency or fitting, trials))
        study.layers.append({"run.threads": run.threads or nodes.equal_share(concurrency * run.workers, on_gpu)})
        yield concurrency

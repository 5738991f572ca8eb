"""Running a job on Ray Train, and hearing from it."""

import logging
import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from threading import Thread
from typing import Any

from crossteach_trainers.engine.events import Event
from crossteach_trainers.engine.job import Job
from crossteach_trainers.errors import TrainingError, UserError

from .cluster import connected
from .plugins import files_of

RESTARTS = 2  # after a worker dies. Each goes on from the newest checkpoint.
MOST_THREADS = 8


def launch(job: Job) -> Generator[Event, None, None]:
    """The first worker's events. Tracking and the terminal stay in this process, off the path of a step."""
    run = job.config.run
    with connected(run.workers * (run.threads or 1), files_of(job.config.method, job.config.detector)) as scratch:
        import ray
        from ray.util.queue import Queue

        logging.getLogger("ray.train").setLevel(logging.ERROR)
        threads = run.threads or _equal_share(run.workers, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        job = replace(job, config=replace(job.config, run=replace(run, threads=threads)))
        events, fitted = Queue(actor_options={"num_cpus": 0}), Future[None]()
        trainer = _trainer(job, events, scratch)

        def fit() -> None:
            try:
                trainer.fit()
                fitted.set_result(None)
            except BaseException as error:
                fitted.set_exception(error)

        Thread(target=fit, daemon=True).start()
        yield from _listen(events, fitted)


def _equal_share(workers: int, nodes: list[dict[str, float]]) -> int:
    """The most cores that each worker can have, given that a worker cannot span nodes."""
    fitting = (n for n in range(MOST_THREADS, 0, -1) if sum(node.get("CPU", 0) // n for node in nodes) >= workers)
    return next(fitting, 1)


def _trainer(job: Job, events: Any, scratch: Path | None) -> Any:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer

    from .worker import OneNodeConfig, train_on_worker

    run, on_gpu = job.config.run, job.config.run.device == "cuda"
    backend = "nccl" if on_gpu else "gloo"
    return TorchTrainer(
        train_on_worker,
        train_loop_config={"job": job, "events": events},
        torch_config=OneNodeConfig(backend, folder=str(scratch)) if scratch else TorchConfig(backend),
        scaling_config=ScalingConfig(
            num_workers=run.workers,
            use_gpu=on_gpu,
            resources_per_worker={"CPU": run.threads, **({"GPU": 1} if on_gpu else {})},
        ),
        # A new name each time: the job resumes from its own checkpoints, and Ray would resume from a name.
        run_config=RunConfig(
            name=uuid.uuid4().hex,
            storage_path=str(scratch or Path(job.out, ".ray")),
            failure_config=FailureConfig(max_failures=RESTARTS),
        ),
    )


def _listen(events: Any, fitted: "Future[None]") -> Iterator[Event]:
    from ray.util.queue import Empty

    while True:
        over = fitted.done()  # looked at first, so that no event can slip in between
        try:
            event = events.get(block=not over, timeout=0.5)
        except Empty:
            if not over:
                continue
            if (error := fitted.exception()) is not None:
                raise TrainingError(f"The workers failed {RESTARTS + 1} times. {error}") from error
            return
        if isinstance(event, UserError | TrainingError):
            raise event
        yield event

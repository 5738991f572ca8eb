"""Running a job on Ray Train, and hearing from it."""

import logging
import uuid
from collections.abc import Generator
from contextlib import suppress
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
        events = Queue(actor_options={"num_cpus": 0})
        Thread(target=_fit, args=(_trainer(job, events, scratch), events), daemon=True).start()
        while (event := events.get()) is not None:
            if isinstance(event, UserError | TrainingError):
                raise event
            yield event


def _fit(trainer: Any, events: Any) -> None:
    """Ends the events with None, or with an error."""
    import ray

    ending = None
    try:
        trainer.fit()
    except BaseException as error:
        ending = TrainingError(f"Ray Train gave up on the workers. {error}")
    with suppress(Exception):  # if the run was stopped, Ray is gone and nobody is listening
        if ray.is_initialized():
            events.put(ending)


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

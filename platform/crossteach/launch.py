"""Running a job on Ray Train, and hearing from it."""

import logging
import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from threading import Thread
from typing import Any

from crossteach_trainers.engine.events import Event, Notice, Progress, Saved
from crossteach_trainers.engine.job import Job
from crossteach_trainers.errors import Stopped, TrainingError

from . import cluster, nodes, signals
from .plugins import files_of

POLL_SECONDS = 0.5
NODE_PATIENCE_SECONDS = 900  # for a cluster that is too small to grow or come back
STOP_PATIENCE_SECONDS, END_PATIENCE_SECONDS = 120, 30


class GaveUp(TrainingError):
    """Ray Train's restarts are used up."""


def launch(job: Job) -> Generator[Event, None, None]:
    """The first worker's events. Tracking and the terminal stay in this process, off the path of a step.

    The workers are already starting when this returns, and take no step until their events are asked for.
    """
    next(events := _launched(job))
    return events


def _launched(job: Job) -> Generator[Event, None, None]:
    run = job.config.run
    with (
        cluster.connected(run.workers * (run.threads or 1), files_of(job.config.method, job.config.detector)),
        signals.deferred() as interruptions,
    ):
        threads = run.threads or nodes.equal_share(run.workers, run.device == "cuda")
        job = replace(job, config=replace(job.config, run=replace(run, threads=threads)))
        for number in count():
            attempt = _Attempt(job)
            try:
                if number == 0:
                    yield Notice("Starting.")  # which `launch` takes
                yield from attempt.events(interruptions)
                return
            except GaveUp:
                if not attempt.saved:
                    raise
            finally:
                attempt.close()


class _Attempt:
    """One Ray Train run."""

    def __init__(self, job: Job) -> None:
        import ray

        from .worker import Channel

        self.job, self.saved, self.stepping = job, False, False
        self.channel = ray.remote(Channel).options(**nodes.pinned_to(ray.get_runtime_context().get_node_id())).remote()
        from .ray_trainer import trainer_for  # not in the thread: the caller goes on to import the same libraries

        self.fitting = Thread(target=self._fit, args=[partial(trainer_for, job, self.channel)], daemon=True)
        self.fitting.start()

    def events(self, interruptions: list[int]) -> Generator[Event, None, None]:
        import ray

        short_since = None
        while not interruptions or self.stepping:
            if interruptions:
                self.channel.stop.remote()
            for message in (messages := ray.get(self.channel.take.remote(POLL_SECONDS))):
                if message is None or isinstance(message, Stopped):
                    self.stepping = False
                    return
                if isinstance(message, Exception):
                    self.stepping = False
                    raise message
                self.saved |= isinstance(message, Saved)
                self.stepping |= isinstance(message, Progress)
                yield message
            if messages or not cluster.is_external() or nodes.has_room(self.job.config.run):
                short_since = None
            elif short_since is None:
                short_since, self.stepping = time.monotonic(), False
                yield Notice("The cluster has too few nodes for the workers just now. Waiting for more.")
            elif time.monotonic() - short_since > NODE_PATIENCE_SECONDS:
                raise TrainingError("No nodes came. The same command resumes the run, also with fewer --workers.")

    def close(self) -> None:
        """Free the workers, which a sweep's next trial needs."""
        import ray

        with suppress(Exception):  # Ray may be gone
            ray.get(self.channel.stop.remote(), timeout=5)
            if self.stepping or ray.get_runtime_context().get_actor_id():
                self.fitting.join(STOP_PATIENCE_SECONDS)
        with suppress(Exception):
            ray.kill(self.channel)
        self.fitting.join(END_PATIENCE_SECONDS)  # Ray ends the whole process if a thread calls it as it shuts down

    def _fit(self, trainer_in: Callable[[str], Any]) -> None:
        """Ends the messages with None, or with an error."""
        import ray

        ending = None
        try:
            logging.getLogger("ray.train").setLevel(logging.ERROR)
            with tempfile.TemporaryDirectory(dir=cluster.scratch(), ignore_cleanup_errors=True) as folder:
                trainer_in(folder).fit()
        except BaseException as error:
            ending = GaveUp(f"Ray Train gave up on the workers. {_cause(error)}")
        with suppress(Exception):  # if the run was stopped, Ray is gone and nobody is listening
            if ray.is_initialized():
                ray.get(self.channel.put.remote(ending))


def _cause(error: BaseException) -> str:
    if any(sign in str(error) for sign in ("OutOfMemoryError", "low on memory", "OOM killer")):
        return f"They were killed, most likely for lack of memory. {nodes.LESS_MEMORY}"
    return str(error)

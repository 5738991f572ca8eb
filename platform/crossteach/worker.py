"""What runs on Ray Train's workers, and their line to the driver."""

import asyncio
import errno
import threading
from contextlib import suppress
from typing import Any

from crossteach_trainers.engine.job import Job
from crossteach_trainers.errors import Stopped, TrainingError, UserError

from .machine import collect_garbage_rarely
from .nodes import LESS_MEMORY, adopt, meeting_place


class Channel:
    """A Ray actor beside the driver: events go one way, and a request to stop the other."""

    def __init__(self) -> None:
        self._messages: list[Any] = []
        self._arrived, self._stopping, self._heard = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def put(self, message: Any) -> None:
        self._messages.append(message)
        self._arrived.set()

    async def take(self, seconds: float) -> list[Any]:
        self._heard.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._arrived.wait(), seconds)
        self._arrived.clear()
        taken, self._messages = self._messages, []
        return taken

    async def stop(self) -> None:
        self._stopping.set()
        self._heard.set()

    async def stopping(self, wait: bool) -> bool:
        """Answers once the driver is ready for events, or has given up."""
        await self._heard.wait()
        return await self._stopping.wait() if wait else self._stopping.is_set()

    async def gone(self) -> None:
        """Never returns, and so fails when this actor ends."""
        await asyncio.Event().wait()


def train_on_worker(job: Job, channel: Any, access: dict[str, str]) -> None:
    collect_garbage_rarely()
    import ray

    from crossteach_trainers.engine import collectives

    _join(job.config.run.device == "cuda")
    if any(collectives.gather(ray.get(channel.stopping.remote(wait=False)))):
        return
    from crossteach_trainers.engine.run import Run

    adopt(access)
    stopping = threading.Event()
    channel.stopping.remote(wait=True).future().add_done_callback(
        lambda _: stopping.set()
    )  # also if the driver is gone
    try:
        for event in Run(job, stopping.is_set).events():
            if collectives.rank() == 0:
                ray.get(channel.put.remote(event))
    except Exception as error:
        if (lasting := _lasting(error, job)) is None:
            raise
        if not isinstance(lasting, Stopped) or collectives.rank() == 0:  # it alone writes the checkpoint
            ray.get(channel.put.remote(lasting))
        if not isinstance(lasting, Stopped) and collectives.workers() > 1:
            raise  # the others would wait for this one. Ray Train ends them, and their successors return at once.


def _join(on_gpu: bool) -> None:
    import ray.train.collective
    import torch

    rank, size = (context := ray.train.get_context()).get_world_rank(), context.get_world_size()
    if on_gpu:
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    if size > 1:
        place = ray.train.collective.broadcast_from_rank_zero(meeting_place() if rank == 0 else None)
        torch.distributed.init_process_group("nccl" if on_gpu else "gloo", place, world_size=size, rank=rank)


def _lasting(error: Exception, job: Job) -> Exception | None:
    """What to tell the driver, if a restart would end the same way."""
    import torch

    if isinstance(error, UserError | TrainingError | Stopped):
        return error
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
        return TrainingError(
            f"A worker's {'GPU' if job.config.run.device == 'cuda' else 'machine'} ran out of memory. {LESS_MEMORY}"
        )
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        trouble = "A disk is full" if full else "A worker could not read or write its files"
        return TrainingError(f"{trouble}: {error}. Once that is mended, the same command resumes the run.")
    return None

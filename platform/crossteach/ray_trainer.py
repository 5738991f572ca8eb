"""Ray Train, set up for a job."""

import uuid
from functools import partial
from threading import Thread
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.execution.callback import ControllerCallback
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from crossteach_trainers.engine.job import Job

from . import cluster, nodes
from .worker import train_on_worker

RESTARTS = 2  # after a worker dies, with no new checkpoint in between. Each goes on from the newest.


class _Backend(Backend):  # type: ignore[misc]
    share_cuda_visible_devices = True  # NCCL needs to see the node's other GPUs


class _BackendConfig(BackendConfig):  # type: ignore[misc]
    """The workers form their own process group. Ray's torch backend would listen on every interface."""

    @property
    def backend_cls(self) -> type[_Backend]:
        return _Backend


class _EndWith(ControllerCallback):  # type: ignore[misc]
    """Ends Ray Train's controller, and with it `fit`, once the channel is gone. Ray has no call that cancels a run."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel

    def after_controller_start(self, *_: Any) -> None:
        Thread(target=self._watch, args=[ray.get_runtime_context().current_actor], daemon=True).start()

    def _watch(self, controller: Any) -> None:
        ray.wait([self.channel.gone.remote()])
        ray.kill(controller)


class _WithoutAutoscaler(FixedScalingPolicy):  # type: ignore[misc]
    """A private cluster cannot grow, and Ray would start a process to ask that of it before it starts a worker."""

    def after_controller_start(self, *_: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


class _Trainer(DataParallelTrainer):  # type: ignore[misc]
    def _create_default_callbacks(self) -> list[Any]:
        """Without Ray Data's, which is not used and would cost every run another process."""
        return [each for each in super()._create_default_callbacks() if type(each).__name__ != "DatasetsCallback"]

    def _initialize_and_run_controller(self, **parts: Any) -> Any:
        if cluster.scratch() is not None:
            parts["scaling_policy"] = _WithoutAutoscaler(self.scaling_config)
        return super()._initialize_and_run_controller(**parts)


def trainer_for(job: Job, channel: Any, folder: str) -> Any:
    run, on_gpu = job.config.run, job.config.run.device == "cuda"
    return _Trainer(
        # Not as `train_loop_config`, which Ray's dashboard shows.
        partial(train_on_worker, job, channel, nodes.storage_access()),
        backend_config=_BackendConfig(),
        scaling_config=ScalingConfig(
            num_workers=run.workers,
            use_gpu=on_gpu,
            resources_per_worker={"CPU": run.threads, **({"GPU": 1} if on_gpu else {})},
        ),
        # A new name each time: the job resumes from its own checkpoints, and Ray would resume from a name.
        run_config=RunConfig(
            uuid.uuid4().hex, folder, failure_config=FailureConfig(max_failures=RESTARTS), callbacks=[_EndWith(channel)]
        ),
    )

"""What runs on Ray Train's workers."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch import TorchConfig
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend

from crossteach_trainers.errors import TrainingError, UserError


def train_on_worker(arguments: dict[str, Any]) -> None:
    import torch

    from crossteach_trainers.engine import collectives
    from crossteach_trainers.engine.run import Run

    job, events = arguments["job"], arguments["events"]
    try:
        for event in Run(job).events():
            if collectives.rank() == 0:
                events.put(event)
    # These would come again on a restart, so they go to the driver, which ends the run.
    except (UserError, TrainingError) as error:
        events.put(error)
    except torch.OutOfMemoryError:
        events.put(TrainingError("The GPU ran out of memory. Lower data.batch or data.size, or add workers."))
    except OSError as error:
        events.put(TrainingError(f"A worker could not read or write its files: {error}."))


class _FileStoreBackend(_TorchBackend):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: "OneNodeConfig") -> None:
        size, store = len(worker_group), f"file://{backend_config.folder}/store-{uuid.uuid4().hex}"
        joining = [
            worker_group.execute_single_async(
                rank, _setup_torch_process_group, backend_config.backend, rank, size, store
            )
            for rank in range(size)
        ]
        ray.get(joining)


@dataclass
class OneNodeConfig(TorchConfig):  # type: ignore[misc]
    """Workers meet through a file in `folder`. torch's TCP store would listen on every interface."""

    folder: str = ""

    @property
    def backend_cls(self) -> type[_FileStoreBackend]:
        return _FileStoreBackend

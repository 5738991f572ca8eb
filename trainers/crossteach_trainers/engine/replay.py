"""Steps that a GPU replays from CUDA graphs, and the choice of when it does."""

import gc
from collections.abc import Hashable
from functools import partial

import torch
from torch import Tensor

from ..detectors import DETECTORS
from ..graphs import Outgrown, Recorder, Recording, rehearse
from ..methods import METHODS
from ..methods.base import Method
from ..structures import Batch, map_tensors
from . import collectives
from .runtime import Runtime
from .step import Gradients, Stepper

PLAIN_STEPS = 2  # good ones. The first makes all that outlasts a step, and the second shows whether a step waits.


def make_stepper(method: Method, runtime: Runtime) -> Stepper:
    """A user's own class may keep values in Python, which a replay would silently leave as they were."""
    config = method.config
    built_in = config.method in METHODS and config.detector in DETECTORS
    wanted = config.run.cuda_graphs and config.run.accumulate == 1 and runtime.precision != "fp16"
    return (Replayer if runtime.device.type == "cuda" and built_in and wanted else Stepper)(method, runtime)


class Replayer(Stepper):
    """For each shape of batch it has two recordings, since a bad step gets no update."""

    def __init__(self, method: Method, runtime: Runtime) -> None:
        super().__init__(method, runtime, ddp=False)  # DDP's hooks are Python's, and a replay would not call them
        gc.collect()  # the last stage's recordings, with their memory
        self.progress: Tensor = torch.zeros((), device=runtime.device)
        self.recorder, self.recordable, self.good_steps = Recorder(), False, 0
        self.backwards: dict[Hashable, Recording[tuple[Gradients, Tensor | None]]] = {}
        self.updates: dict[Hashable, Recording[None]] = {}
        self._inputs: dict[Hashable, Tensor] = {}
        self._shape: Hashable | None = None  # of this step's batch, if the step is recorded

    def _advance(self, step: int) -> None:
        self.step = step
        self.progress.fill_(step / self.method.stage.steps)

    def _gradients(self, batch: Batch) -> Gradients:
        plain = super()._gradients
        if self.good_steps < PLAIN_STEPS:
            gradients, self.recordable = rehearse(partial(plain, batch))
            return gradients
        if not self.recordable:
            return plain(batch)
        batch, self._shape = self._held(batch)
        if self._shape in self.updates:
            try:
                gradients, self.method.pseudo_labels = self.backwards[self._shape]()
                return gradients
            except Outgrown:
                self._undo()
                del self.updates[self._shape]
        self.backwards[self._shape] = Recording(lambda: (plain(batch), self.method.pseudo_labels), self.recorder)
        return self.backwards[self._shape].result[0]

    def _backward(self, parts: list[Batch]) -> tuple[list[str], Tensor]:
        terms = super()._backward(parts)
        collectives.average_in_place([p.grad for p in self.parameters if p.grad is not None])
        return terms

    def _update(self, norm: Tensor, clip: bool) -> None:
        self.good_steps += 1
        if self._shape is None:
            super()._update(norm, clip)
        elif self._shape in self.updates:
            self.updates[self._shape]()
        else:
            for group in self.optimizer.param_groups:
                group["capturable"] = True
            self.updates[self._shape] = Recording(partial(super()._update, norm, True), self.recorder)

    def _held(self, batch: Batch) -> tuple[Batch, Hashable]:
        """The batch in the memory that the recordings read, and its shape."""
        keys = list[Hashable]()

        def hold(tensor: Tensor) -> Tensor:
            keys.append(key := (len(keys), tensor.shape))
            if key not in self._inputs:
                self._inputs[key] = torch.empty_like(tensor)
            return self._inputs[key].copy_(tensor)

        return map_tensors(hold, batch), tuple(keys)

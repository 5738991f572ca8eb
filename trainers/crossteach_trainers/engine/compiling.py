"""A step's networks as compiled code, which on a GPU is replayed as CUDA graphs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch._dynamo.config

from ..detectors.base import Detector
from ..methods.base import Method


class CompiledPasses:
    """Each network's `passes`. They take the place of the plain ones for a step, and so are never copied or scored."""

    def __init__(self, method: Method) -> None:
        torch.compiler.reset()  # an earlier stage's graphs hold memory
        # A teacher whose statistics follow the target gets new hooks at every step.
        networks = [method.student] + [method.teacher] * (method.stage.batch_norm != "target")
        self._passes: list[tuple[Detector, str, Any]] = [
            (network, name, torch.compile(getattr(network, name), dynamic=False, mode="reduce-overhead"))
            for network in networks
            for name in network.passes
        ]

    @contextmanager
    def step(self) -> Iterator[None]:
        """The outputs of the step before are overwritten."""
        torch.compiler.cudagraph_mark_step_begin()
        for network, name, compiled in self._passes:
            setattr(network, name, compiled)
        try:
            # Without a C compiler, or with a layer that cannot be compiled, a pass runs as it is.
            with torch._dynamo.config.patch(suppress_errors=True, optimize_ddp=False):
                yield
        finally:
            for network, name, _ in self._passes:
                delattr(network, name)

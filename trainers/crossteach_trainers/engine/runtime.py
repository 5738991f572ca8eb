"""The device and precision that a process computes with."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn

from ..config import RunConfig
from ..errors import UserError
from ..ops.winograd import use_winograd

M = TypeVar("M", bound=nn.Module)
T = TypeVar("T")
R = TypeVar("R")
MOST_LANES = 4  # more would wait for Python's lock
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    loaders: int = 0  # cores that decode images ahead of a GPU

    @staticmethod
    def choose(config: RunConfig) -> "Runtime":
        if config.device == "cuda" and not torch.cuda.is_available():
            raise UserError("run.device is cuda, but torch finds no GPU.")
        if config.threads is not None:
            torch.set_num_threads(config.threads)
        if config.device != "cpu" and torch.cuda.is_available():
            device = torch.device("cuda", torch.cuda.current_device())
            fastest = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
            loaders = (config.threads or min(os.cpu_count() or 1, 8)) - 1
        else:
            device, loaders = torch.device("cpu"), 0
            fastest = "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
            _keep_freed_memory()
        return Runtime(device, fastest if config.precision == "auto" else config.precision, loaders)

    def autocast(self) -> torch.autocast:
        mixed = self.precision != "fp32"
        return torch.autocast(self.device.type, DTYPES[self.precision] if mixed else None, enabled=mixed)

    def seed(self, seed: int) -> None:
        """As `torch.manual_seed`, which formats a stack trace for each kind of device that is not in use."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def side_by_side(self, function: Callable[[list[T]], R], items: list[T]) -> list[R]:
        """On a CPU, share the items out among threads that have a core each, which keeps all busy between operators."""
        cores = torch.get_num_threads()
        if self.device.type != "cpu" or (lanes := min(cores, len(items), MOST_LANES)) < 2:
            return [function(items)]
        with _threads(lanes, cores // lanes) as pool:
            return list(pool.map(function, (items[lane::lanes] for lane in range(lanes))))

    def ahead(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """As `map`, with the loaders' cores working ahead. Threads start at once, where processes take a second."""
        if not self.loaders:
            yield from map(function, items)
            return
        with _threads(self.loaders, 1) as pool:
            begun = deque[Future[R]]()
            for item in items:
                begun.append(pool.submit(function, item))
                if len(begun) > self.loaders:
                    yield begun.popleft().result()
            yield from (future.result() for future in begun)

    def place(self, module: M) -> M:
        if self.device.type == "cpu" and self.precision == "fp32" and torch.cpu._is_avx2_supported():
            use_winograd(module)
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


@contextmanager
def _threads(count: int, cores_each: int) -> Iterator[ThreadPoolExecutor]:
    cores = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(cores_each,)) as pool:
            yield pool
    finally:
        torch.set_num_threads(cores)


def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and faulting it back in costs a CPU step about a seventh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 1 << 30)

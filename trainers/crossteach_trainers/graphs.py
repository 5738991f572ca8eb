"""Recording a GPU's work as CUDA graphs. One launch then replaces the thousands that Python would make.

A recording repeats its kernels on the same memory, with every Python value as it was. So what changes must be in a
tensor, or go through `live` or `sized`. Outside a recording, those two just call their function.
"""

import gc
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
_RECORDING: ContextVar["Recording[Any] | None"] = ContextVar("recording", default=None)
_REHEARSING = ContextVar("rehearsing", default=False)


class Outgrown(Exception):
    """A replay was abandoned part of the way through, because its tensors are too small."""


def live(function: Callable[[], T]) -> T:
    """Call it again at each replay, between two graphs. It may wait for the GPU, and return a tensor of fixed shape."""
    result = _apart(function)
    if (recording := _RECORDING.get()) is not None:
        recording.parts.append((lambda: result.copy_(function())) if isinstance(result, Tensor) else function)  # type: ignore[arg-type]
    return result


def sized(needed: Callable[[], int]) -> int:
    """A size of at least `needed()`, which may wait for the GPU. A replay that needs more raises `Outgrown`."""
    size = _apart(needed)
    if (recording := _RECORDING.get()) is None:
        return size
    sizes, place = recording.recorder.sizes, len(recording.parts)
    sizes[place] = size = max(size, sizes[place])

    def check() -> None:
        if needed() > size:
            raise Outgrown

    recording.parts.append(check)
    return size


def _apart(function: Callable[[], T]) -> T:
    if _REHEARSING.get():
        with _sync_debug("default"):
            return function()
    if (recording := _RECORDING.get()) is None:
        return function()
    recording.end()
    result = function()
    recording.begin()
    return result


def rehearse(work: Callable[[], T]) -> tuple[T, bool]:
    """Do the work, and say whether it could be recorded: it must not wait for the GPU but in `live` or `sized`."""
    with warnings.catch_warnings(record=True, action="always") as caught, _set(_REHEARSING, True), _sync_debug("warn"):
        result = work()
    return result, not any("synchronizing CUDA operation" in str(each.message) for each in caught or ())


class Recorder:
    """What recordings share. Their memory is among it, so one's results last only until another is replayed."""

    def __init__(self) -> None:
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self.sizes = defaultdict[int, int](int)  # they only grow, so that few steps are recorded twice


class Recording(Generic[T]):
    """Making one does the work once. Calling it does the work again, and fills the same `result`."""

    def __init__(self, work: Callable[[], T], recorder: Recorder) -> None:
        self.recorder, self.parts = recorder, list[Callable[[], object]]()
        gc.collect()  # an old graph that was collected during the capture would spoil it
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        with torch.cuda.stream(recorder.stream), _set(_RECORDING, self):
            self.begin()
            try:
                self.result = work()
            except BaseException:
                if torch.cuda.is_current_stream_capturing():
                    self._graph.capture_end()
                raise
            self.end()
        torch.cuda.synchronize()

    def begin(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        self._graph.capture_begin(self.recorder.pool, capture_error_mode="thread_local")  # the loader has a thread

    def end(self) -> None:
        self._graph.capture_end()
        self._graph.replay()
        self.parts.append(self._graph.replay)

    def __call__(self) -> T:
        for part in self.parts:
            part()
        return self.result


@contextmanager
def _set(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def _sync_debug(mode: str) -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)

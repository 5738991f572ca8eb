"""One optimizer step, the same on every worker and for any accumulation."""

import inspect
import math
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..methods.base import Method
from ..structures import Batch
from . import collectives
from .optimizer import make_optimizer, set_rates
from .runtime import Runtime


class Stepper:
    def __init__(self, method: Method, runtime: Runtime) -> None:
        self.method, self.runtime = runtime.place(method), runtime
        self.parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]
        self.optimizer = make_optimizer(method, runtime.precision)
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.precision == "fp16")
        self.ddp = _data_parallel(method) if collectives.workers() > 1 else None
        self.stopping = False  # one worker sets it, and after the next step `stopped` is true on all of them
        self.stopped = False
        self._buffers = list(method.buffers())
        self._buffers_before = [buffer.clone() for buffer in self._buffers]

    def __call__(self, batch: Batch, step: int) -> tuple[dict[str, float], str | None]:
        """Take the stage's step number `step`, counted from 1.

        Returns each term's value and, if the step was bad and so changed nothing, what was not finite.
        """
        method, config = self.method, self.method.config.optimizer
        set_rates(self.optimizer, method.stage, step / method.stage.steps)
        torch._foreach_copy_(self._buffers_before, self._buffers)
        names, terms = self._backward(batch.split(method.config.run.accumulate), step)
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None], foreach=True)

        shared = collectives.total(torch.cat([terms, terms.new_full([1], self.stopping)]))
        *values, votes, gradient = torch.cat([shared, norm[None]]).tolist()
        self.stopped = votes > 0
        report = dict(zip(names, values, strict=True))
        fault = next((name for name, value in report.items() if not math.isfinite(value)), None)
        if fault is None and math.isfinite(gradient):
            if config.clip_value is not None:
                nn.utils.clip_grad_value_(self.parameters, config.clip_value, foreach=True)
            elif gradient > config.clip_norm:
                nn.utils.clip_grads_with_norm_(self.parameters, config.clip_norm, norm, foreach=True)
            self.optimizer.step()
            method.after_step(step / method.stage.steps)
        else:
            torch._foreach_copy_(self._buffers, self._buffers_before)
            if fault is None and self.scaler.get_scale() <= 1:  # above 1, fp16 is still finding its scale
                fault = "the gradient"
        self.scaler.update()
        self.optimizer.zero_grad()
        return report, fault

    def _backward(self, parts: list[Batch], step: int) -> tuple[list[str], Tensor]:
        """Gradients of the terms, each over its count in the global batch. Returns this worker's share of each."""
        # A part's weight depends on the counts of the parts after it, so those are first run without gradients.
        with torch.no_grad():
            later = [self._forward(self.method, part, step, i)[2] for i, part in enumerate(parts) if i]
        if later:
            torch._foreach_copy_(self._buffers, self._buffers_before)
        self.method.before_step()
        shares = []
        for i, part in enumerate(parts):
            with self.ddp.no_sync() if self.ddp and i < len(parts) - 1 else nullcontext():
                names, totals, own = self._forward(self.ddp or self.method, part, step, i)
                if i == 0:
                    counts = collectives.total(sum(later, own)).clamp(min=1)
                shares.append(totals / counts)
                self.scaler.scale(shares[-1].sum() * collectives.workers()).backward()  # DDP divides by the workers
        return names, torch.stack(shares).sum(0)

    def _forward(self, module: nn.Module, batch: Batch, step: int, part: int) -> tuple[list[str], Tensor, Tensor]:
        self.runtime.seed(hash((self.method.config.seed, step, collectives.rank(), part)))  # for networks with dropout
        with self.runtime.autocast():
            terms = module(batch, step / self.method.stage.steps)
        totals, counts = (
            torch.stack([value.float() for value in values]) for values in zip(*terms.values(), strict=True)
        )
        return list(terms), totals, counts


def _data_parallel(method: Method) -> DistributedDataParallel:
    # Methods keep their own buffers in step. The switch has another name from torch 2.14.
    known = inspect.signature(DistributedDataParallel).parameters
    switch: dict[str, Any] = {"forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers": False}
    wrapped = DistributedDataParallel(method, gradient_as_bucket_view=True, **switch)
    if collectives.workers() > 2 and wrapped.device_type == "cpu":
        wrapped.register_comm_hook(None, _mean_in_any_order)
    return wrapped


def _mean_in_any_order(_: object, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:  # type: ignore[name-defined]
    """DDP reorders its sums after a process's first step. In fp64 the order does not show, so a resume is exact."""
    wide = bucket.buffer().double()
    summed: torch.futures.Future[Any] = dist.all_reduce(wide, async_op=True).get_future()
    return summed.then(lambda _: bucket.buffer().copy_(wide / collectives.workers()))

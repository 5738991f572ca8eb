"""One optimizer step, the same on every worker."""

import inspect
import math
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..config import OptimizerConfig
from ..methods.base import Method
from ..ops.schedules import cosine, ramp
from ..structures import Batch
from . import collectives
from .runtime import Runtime


class Stepper:
    def __init__(self, method: Method, runtime: Runtime) -> None:
        self.method, self.runtime = runtime.place(method), runtime
        self.parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]
        self.optimizer = _optimizer(self.parameters, method.config.optimizer)
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.precision == "fp16")
        self.module = _data_parallel(method) if collectives.workers() > 1 else method
        self._buffers = list(method.buffers())
        self._buffers_before = [buffer.clone() for buffer in self._buffers]

    def __call__(self, batch: Batch, step: int) -> tuple[dict[str, float], str | None]:
        """Take the stage's step number `step`, counted from 1.

        Returns each term's value and, if the step was bad and so changed nothing, what was not finite.
        """
        method, stage = self.method, self.method.stage
        progress = step / stage.steps
        for group in self.optimizer.param_groups:
            group["lr"] = stage.lr * ramp(progress, stage.warmup) * cosine(1, stage.final_lr, progress)
        torch.manual_seed(hash((method.config.seed, step, collectives.rank())))  # for backbones with dropout
        torch._foreach_copy_(self._buffers_before, self._buffers)

        with self.runtime.autocast():
            terms = self.module(batch, progress)
        totals = torch.stack([term.total for term in terms.values()])
        sums, counts = collectives.total(torch.stack([totals, torch.stack([t.count.float() for t in terms.values()])]))
        counts = counts.clamp(min=1)
        # DDP averages the gradients, and each worker's total is already divided by the global count.
        self.scaler.scale((totals / counts).sum() * collectives.workers()).backward()  # type: ignore[no-untyped-call]
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None], foreach=True)

        *values, gradient = torch.cat([sums / counts, norm[None]]).tolist()
        report = dict(zip(terms, values, strict=True))
        fault = next((name for name, value in report.items() if not math.isfinite(value)), None)
        if fault is None and math.isfinite(gradient):
            if gradient > method.config.optimizer.clip_norm:
                nn.utils.clip_grads_with_norm_(self.parameters, method.config.optimizer.clip_norm, norm, foreach=True)
            self.optimizer.step()
            method.after_step()
        else:
            torch._foreach_copy_(self._buffers, self._buffers_before)
            if fault is None and self.scaler.get_scale() <= 1:  # above 1, fp16 is still finding its scale
                fault = "the gradient"
        self.scaler.update()
        self.optimizer.zero_grad()
        return report, fault


def _optimizer(parameters: list[nn.Parameter], config: OptimizerConfig) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": config.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if config.name == "sgd":
        return torch.optim.SGD(groups, momentum=config.momentum, fused=True)
    return torch.optim.AdamW(groups, betas=(config.momentum, 0.99), fused=True)


def _data_parallel(method: Method) -> nn.Module:
    # Methods keep their own buffers in step. The switch has another name from torch 2.14.
    known = inspect.signature(DistributedDataParallel).parameters
    switch: dict[str, Any] = {"forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers": False}
    wrapped = DistributedDataParallel(method, gradient_as_bucket_view=True, **switch)
    if collectives.workers() > 2 and wrapped.device_type == "cpu":
        wrapped.register_comm_hook(None, _mean_in_any_order)
    return wrapped


def _mean_in_any_order(_: object, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """DDP reorders its sums after a process's first step. In fp64 the order does not show, so a resume is exact."""
    wide = bucket.buffer().double()
    summed: torch.futures.Future[Any] = dist.all_reduce(wide, async_op=True).get_future()
    return summed.then(lambda _: bucket.buffer().copy_(wide / collectives.workers()))

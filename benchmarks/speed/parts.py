"""Where a step's time goes. A GPU is waited for after each part, so there the sum is more than a usual step."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import ours
from workload import WARM_UP, Workload

NAMES = ("Batch", "Teacher, NMS and thresholds", "Student", "Head and losses", "Discriminators", "Backward", "Update")


def seconds(work: Workload, case: str) -> list[float]:
    """For each of `NAMES`. The update is all that is left: the optimizer, the EMA and the checks."""
    import torch

    from crossteach_trainers.engine.step import Stepper
    from crossteach_trainers.methods import mean_teacher

    run, method, steps = ours.stage(work, case)
    spent, teaching = defaultdict[int, float](float), method.teaching

    @contextmanager
    def part(number: int) -> Iterator[None]:
        started = time.perf_counter()
        yield
        torch.get_device_module(work.device).synchronize()
        spent[number] += time.perf_counter() - started

    @contextmanager
    def timed_teaching() -> Iterator[None]:
        with part(1), teaching():
            yield

    method.teaching = timed_teaching
    calls = (method, "student_features"), (method.student, "loss"), (mean_teacher, "align"), (torch.Tensor, "backward")
    for number, (owner, name) in enumerate(calls, 2):
        setattr(owner, name, part(number)(getattr(owner, name)))

    def train() -> Iterator[object]:
        stepper, runtime = Stepper(method, run.runtime), run.runtime
        batches = steps.batches(range(method.stage.steps), runtime.device, runtime.loaders)
        for step in range(1, method.stage.steps):
            yield part(6)(stepper)(part(0)(next)(batches), step)

    list(islice(training := train(), WARM_UP))
    spent.clear()
    list(islice(training, count := work.steps * (8 if work.device == "cuda" else 1)))
    spent[6] -= sum(spent[number] for number in range(1, 6))
    return [spent[number] / count for number in range(len(NAMES))]

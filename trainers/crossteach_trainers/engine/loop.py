"""One stage of training: steps, metrics and checkpoints."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean

from torch import Tensor

from ..data.batches import Steps
from ..errors import Stopped, TrainingError
from ..methods.base import Method
from ..remote import Location
from . import collectives
from .checkpoints import Checkpoints
from .events import Event, Notice, Progress, Saved
from .runtime import Runtime
from .step import Stepper

MOST_BAD_STEPS = 5  # in a row
STARVED_STEPS = 30  # without one pseudo-label


def train_stage(
    name: str,
    method: Method,
    steps: Steps,
    runtime: Runtime,
    folder: Location,
    first_step: int = 0,
    evaluate: Callable[[int], Event] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Iterator[Event]:
    """Train from the stage's newest checkpoint in `folder` to its end. Events count steps from `first_step`."""
    every, last = method.config.run, method.stage.steps
    stepper = Stepper(method, runtime)
    checkpoints = Checkpoints(folder, name, method, stepper.optimizer, stepper.scaler)
    done = checkpoints.restore()
    if len(set(collectives.gather(done))) > 1:
        raise TrainingError(f"The workers see different checkpoints in {folder}. It must be on a disk that they share.")
    if done:
        yield Notice(f"Resuming {name} after its step {done}.")

    window, bad_steps, starved_steps = _Window(name, method), 0, 0
    for step, batch in enumerate(steps.batches(range(done, last), runtime.device, runtime.loaders), done + 1):
        stepper.stopping = should_stop()
        terms, fault = stepper(batch, step)
        window.add(terms)
        bad_steps = bad_steps + 1 if fault else 0
        if bad_steps >= MOST_BAD_STEPS:
            raise TrainingError(
                f"Stopped at {name} step {step}: {fault} was not finite, the last of {bad_steps} bad steps in a row. "
                f"The checkpoints in {folder} are good. Try a lower {name}.lr, or run.precision=fp32."
            )
        if fault:
            yield Notice(f"Skipped {name} step {step}: {fault} was not finite.")
        if step % every.log_every == 0 or step == last:
            progress = window.close(first_step + step)
            yield progress
            before = starved_steps
            starved_steps = before + window.steps if progress.metrics.get("pseudo_labels_per_image") == 0 else 0
            if before < STARVED_STEPS <= starved_steps:
                yield Notice(
                    f"No pseudo-labels in the last {starved_steps} steps, so the student learns nothing about target "
                    "objects. Lower the thresholds, or lengthen the burn-in."
                )
            window = _Window(name, method)
        paused = time.perf_counter()
        # Scores come before the checkpoint, so that a resumed run has missed none.
        if evaluate is not None and (step % every.evaluate_every == 0 or step == every.evaluate_first) and step < last:
            yield evaluate(first_step + step)
        if (step % every.checkpoint_every == 0 or step == last or stepper.stopped) and collectives.rank() == 0:
            yield Saved(first_step + step, str(checkpoints.save(step)))
        if stepper.stopped:
            raise Stopped
        window.started += time.perf_counter() - paused


class _Window:
    """The steps between two reports."""

    def __init__(self, stage: str, method: Method) -> None:
        self.stage, self.method = stage, method
        self.started, self.steps = time.perf_counter(), 0
        self.terms: defaultdict[str, list[float]] = defaultdict(list)
        self.pseudo_labels: Tensor | None = None

    def add(self, terms: dict[str, float]) -> None:
        self.steps += 1
        if math.isfinite(loss := sum(terms.values())):
            for name, value in {"total": loss, **terms}.items():
                self.terms[f"loss/{name}"].append(value)
        if (counts := self.method.pseudo_labels) is not None:
            self.pseudo_labels = counts if self.pseudo_labels is None else self.pseudo_labels + counts

    def close(self, step: int) -> Progress:
        seconds, batch = (time.perf_counter() - self.started) / self.steps, self.method.config.data.batch
        metrics = {name: fmean(values) for name, values in self.terms.items()}
        metrics["images_per_second"] = batch * (2 if self.method.uses_target else 1) / seconds
        by_class = {name: values.tolist() for name, values in self.method.class_metrics().items()}
        if self.pseudo_labels is not None:
            by_class["pseudo_labels"] = (collectives.total(self.pseudo_labels) / (self.steps * batch)).tolist()
            metrics["pseudo_labels_per_image"] = sum(by_class["pseudo_labels"])
        return Progress(self.stage, step, seconds, metrics, by_class)

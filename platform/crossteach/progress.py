"""A run's events on the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from crossteach_trainers.config import Config
from crossteach_trainers.engine.events import Event, Notice, Progress, Scored

from .console import duration, say, status_bar

ADAPT_STEP_COST = 2.3  # in burn-in steps, until one has been timed: two domains, and the teacher's pass


@contextmanager
def displayed(config: Config) -> Iterator[Callable[[Event], None]]:
    with status_bar("Starting", config.burn_in.steps + config.adapt.steps) as update:
        yield _Display(config, update)


class _Display:
    """Turns events into the progress bar's text."""

    def __init__(self, config: Config, update: Callable[[str, int, str], None]) -> None:
        self.config, self.update = config, update
        self.pace: dict[str, float] = {}  # seconds a step, by stage
        self.reports = 0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            say(event.text)
        elif isinstance(event, Scored):
            said = ", ".join(f"{split} {scores['ap50']:.1f}" for split, scores in event.scores.items())
            say(f"Step {event.step:,}, {event.row}: AP50 on {said}; label-free score {event.estimate:.1f}")
        elif isinstance(event, Progress):
            self.pace[event.stage] = (self.pace.get(event.stage, event.step_seconds) + event.step_seconds) / 2
            left = duration(self._seconds_left(event.step))
            self.reports += 1
            if self.reports == 3:  # the first steps are slow
                say(f"At this pace, training takes about {left} more.")
            title = "Burn-in" if event.stage == "burn_in" else "Adapting"
            self.update(title, event.step, f"loss {event.metrics.get('loss/total', float('nan')):.2f}, {left} left")

    def _seconds_left(self, step: int) -> float:
        burn_in, adapt = self.config.burn_in.steps, self.config.adapt.steps
        if step > burn_in:
            return (burn_in + adapt - step) * self.pace["adapt"]
        cost = 1 if self.config.method == "source-only" else ADAPT_STEP_COST
        return (burn_in - step + adapt * cost) * self.pace["burn_in"]

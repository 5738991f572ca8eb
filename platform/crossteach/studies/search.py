"""The next values to try. Each proposal depends on the seed and the trials so far, so a sweep needs no other state."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from ..settings import Settings
from .space import Range, Space
from .study import Trial

RANDOM_START = 6  # trials before Optuna's model takes over
MOST_DRAWS = 200  # for values that no trial has had


def propose(space: Space, search: str, seed: int, trials: Sequence[Trial]) -> Settings | None:
    """None if the space is used up."""
    taken = [trial.values for trial in trials]
    points = space.grid() if search == "grid" else _draws(space, search, seed, trials)
    return next((point for point in points if point not in taken), None)


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if isinstance(values, list):
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)


def _draws(space: Space, search: str, seed: int, trials: Sequence[Trial]) -> Iterator[Settings]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = hash((seed, len(trials))) % 2**32
    distributions = {key: _distribution(values) for key, values in space.swept.items()}
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_START)
    )
    worst = min((trial.objective for trial in trials if trial.objective is not None), default=0.0)
    for trial in trials:
        if trial.state != "unfinished":
            with suppress(ValueError, TypeError):  # the defaults may lie outside the space
                params = {
                    key: values.index(trial.values[key]) if isinstance(values, list) else trial.values[key]
                    for key, values in space.swept.items()
                }
                value = worst if trial.objective is None else trial.objective
                study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=value))
    chance = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    for draw in range(MOST_DRAWS):
        params = (study if search == "optuna" and draw == 0 else chance).ask(distributions).params
        yield {key: _value(values, params[key]) for key, values in space.swept.items()}


def _value(values: Range | list[Any], drawn: Any) -> Any:
    if isinstance(values, list):
        return values[drawn]
    # Four digits are what a table shows, and so what someone would type again.
    return drawn if isinstance(drawn, int) else min(max(float(f"{drawn:.4g}"), values.low), values.high)

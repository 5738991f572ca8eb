"""A search space: a YAML file of settings, in which a list or a range marks a key as swept."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, get_origin

from crossteach_trainers.errors import UserError, suggest

from ..machine import absolute
from ..reading import read_yaml
from ..settings import Experiment, Settings, anchored, build, checked_key, flatten, known_keys
from .relevance import SWITCHES, ignored_because

_PACKAGE = Path(__file__).parents[1]
# Inside the package when it is installed, and at the top of a checkout.
SPACES = next(
    (place / "search_spaces" for place in (_PACKAGE, _PACKAGE.parents[1]) if (place / "search_spaces").is_dir()),
    _PACKAGE,
)
MOST_GRID_POINTS = 10_000


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool


@dataclass(frozen=True)
class Space:
    name: str
    fixed: Settings
    swept: dict[str, Range | list[Any]]

    @property
    def size(self) -> int | None:
        """Of its grid, if it has no range."""
        lists = [values for values in self.swept.values() if isinstance(values, list)]
        return prod(map(len, lists)) if len(lists) == len(self.swept) else None

    def grid(self) -> Iterator[Settings]:
        if self.size is None or self.size > MOST_GRID_POINTS:
            raise UserError(f"A grid needs lists, with up to {MOST_GRID_POINTS:,} combinations. Use --search optuna.")
        lists = [values for values in self.swept.values() if isinstance(values, list)]
        return (dict(zip(self.swept, point, strict=True)) for point in product(*lists))

    def described(self) -> dict[str, Any]:
        return {key: asdict(values) if isinstance(values, Range) else values for key, values in self.swept.items()}

    def checked(self, layers: Sequence[Settings]) -> "Space":
        """With each value in its key's own type. It refuses one that is not valid, and a key that would do nothing."""
        swept: dict[str, Range | list[Any]] = {}
        for key, values in self.swept.items():
            given = values if isinstance(values, list) else [values.low, values.high]
            typed = [value_of(build(*layers, {key: value}), key) for value in given]
            if isinstance(values, list):
                swept[key] = [value for i, value in enumerate(typed) if value not in typed[:i]]
                continue
            low, high = typed
            if not all(type(end) in (int, float) for end in typed) or low >= high or (values.log and low <= 0):
                raise UserError(f"{key}: a range needs numbers, with low under high, and above 0 if it is `log`.")
            swept[key] = Range(low, high, values.log)
        switches = {key: values for key, values in swept.items() if key in SWITCHES and isinstance(values, list)}
        cases = [build(*layers, point) for point in Space("", {}, dict(switches)).grid()]
        for key in swept:
            if all(reasons := [ignored_because(key, case) for case in cases]):
                raise UserError(f"{self.name} sweeps {key}, which would change nothing: {reasons[0]}.")
        return Space(self.name, self.fixed, swept)


def value_of(experiment: Experiment, key: str) -> Any:
    value = flatten(asdict(experiment)).get(key)
    return list(value) if isinstance(value, tuple) else value


def spaces() -> dict[str, str]:
    """The names of those that crossteach ships, each with what it is for."""
    return {file.stem: read_yaml(file)["about"] for file in sorted(SPACES.glob("*.yaml"))}


def read_space(space: str | Path) -> Space:
    file = absolute(space)
    if not file.is_file():
        if (name := Path(space).name.removesuffix(".yaml")) not in (known := spaces()):
            raise UserError(f"{space} is neither a file nor one of: {', '.join(known)}.{suggest(name, known)}")
        file = SPACES / f"{name}.yaml"
    content = read_yaml(file)
    content.pop("about", None)
    fixed, swept, ranges = {}, dict[str, Range | list[Any]](), dict[str, dict[str, Any]]()
    for key, value in flatten(content).items():
        stem, _, part = key.rpartition(".")
        if stem.startswith("options.") or (stem in known_keys() and get_origin(known_keys()[stem].type) is not dict):
            ranges.setdefault(stem, {})[part] = value
        elif _is_choice(checked_key(key), value):
            swept[key] = [anchored({key: each}, file.parent)[key] for each in value]
        else:
            fixed[key] = value
    for key, parts in ranges.items():
        log = str(parts.pop("log", "false")).lower()
        if parts.keys() != {"low", "high"} or log not in ("true", "false", "yes", "no"):
            raise UserError(f"{file}: {key} takes a list, or a range such as {{low: 0.1, high: 1, log: true}}.")
        swept[key] = Range(parts["low"], parts["high"], log in ("true", "yes"))
    if not swept or [] in swept.values() or "out" in swept:
        raise UserError(f"{file} must give some key other than `out` a list or a range, as in `ht.beta: [0.25, 0.5]`.")
    return Space(file.stem, anchored(fixed, file.parent), swept)


def _is_choice(key: str, value: Any) -> bool:
    """A key whose own value is a list is swept by a list of lists."""
    takes_list = key in known_keys() and get_origin(known_keys()[key].type) is tuple
    return isinstance(value, list) and (not takes_list or any(isinstance(each, list) for each in value))

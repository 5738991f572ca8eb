"""From YAML files, options and KEY=VALUE words to one checked experiment.

Settings travel as flat dictionaries with dotted keys, and a later layer replaces an earlier one key by key.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from crossteach_trainers.config import Config, setting
from crossteach_trainers.detectors import DETECTORS
from crossteach_trainers.errors import UserError, suggest
from crossteach_trainers.methods import METHODS
from crossteach_trainers.registry import check_name
from crossteach_trainers.remote import Location, is_remote, locate

from .importers.spec import ClassMap, DataSpec, class_map_setting
from .machine import absolute, located
from .reading import parse_yaml, read_yaml

RECIPES = Path(__file__).parent / "recipes"
DATASETS = ("source", "source_val", "target", "target_val")
MLFLOW_SCHEMES = ("runs:/", "models:/")
Settings = dict[str, Any]
_MAP_KEY = re.compile(rf"((?:(?:{'|'.join(DATASETS)})\.)?classes|options)\.(.+)", re.S)  # such a key may hold dots


@dataclass(frozen=True)
class Experiment(Config):
    __pydantic_config__ = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    recipe: str | None = setting(None, "A paper's settings in place of the defaults, as `NAME` or `NAME:VARIANT`.")
    source: DataSpec | None = setting(None, "Labelled images to learn from.")
    source_val: DataSpec | None = setting(None, "Unset: the source's own validation split, or a held-out tenth.")
    target: DataSpec | None = setting(None, "Images to adapt to. Only `oracle` reads their labels.")
    target_val: DataSpec | None = setting(None, "Labelled target images, for scores only.")
    classes: ClassMap = class_map_setting("A class map for every dataset.")
    out: str | None = setting(None, "The run's folder.")

    @property
    def config(self) -> Config:
        return Config(**{item.name: getattr(self, item.name) for item in fields(Config)})


def _leaves(section: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    for item in fields(section):
        inner = next((kind for kind in (item.type, *get_args(item.type)) if is_dataclass(kind)), None)
        yield from _leaves(inner, f"{prefix}{item.name}.") if inner else [(prefix + item.name, item)]


@cache
def known_keys() -> dict[str, Field[Any]]:
    return dict(_leaves(Experiment))


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{key}.")
        elif value is not None or key not in _sections():  # an empty section says nothing
            flat[f"{key}.path" if key in DATASETS else key] = value
    return flat


@cache
def _sections() -> set[str]:
    maps = {key for key, item in known_keys().items() if get_origin(item.type) is dict}
    return maps | {key.partition(".")[0] for key in known_keys() if "." in key}


def anchored(settings: Settings, folder: Path | None = None) -> Settings:
    """With absolute paths. A relative one starts at `folder` or, if only that exists, the working directory."""
    settings = dict(settings)
    for key in (*(f"{name}.path" for name in DATASETS), "out", "model.weights"):
        if is_remote(given := settings.get(key)):
            settings[key] = str(locate(str(given)))
        elif isinstance(given, str | Path) and given != "" and not str(given).startswith(MLFLOW_SCHEMES):
            near, here = absolute(given, folder), absolute(given)
            path = here if key != "out" and here.exists() and not near.exists() else near
            is_model_name = key == "model.weights" and not path.exists() and Path(given).name == given
            settings[key] = str(given if is_model_name else path)
    return settings


def from_file(path: Path) -> Settings:
    return anchored(flatten(read_yaml(path)), path.parent)


def from_words(words: Iterable[str]) -> Settings:
    """KEY=VALUE words. A value is text, `null`, or a YAML list or map in brackets."""
    settings = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise UserError(
                f"{word!r} is not KEY=VALUE, such as adapt.steps=2000. An experiment's YAML file comes first."
            )
        settings[key.strip()] = parse_yaml(value, word) if value in ("", "null") or value[0] in "[{" else value
    return settings


def build(*layers: Settings) -> Experiment:
    flat = {key: value for layer in layers for key, value in layer.items()}
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        in_map = _MAP_KEY.fullmatch(key)
        *sections, name = [*in_map[1].split("."), in_map[2]] if in_map else checked_key(key).split(".")
        place = nested
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value if in_map else _as_typed(value, known_keys()[key])
    try:
        experiment = TypeAdapter(Experiment).validate_python(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "missing" and key.endswith(".path"):
            raise UserError(f"{key[:-5]} has settings but no path. Give --{key[:-5].replace('_', '-')}.") from error
        raise UserError(f"{key} cannot be {first['input']!r}: {first['msg'][0].lower()}{first['msg'][1:]}.") from error
    _check(experiment)
    return experiment


def checked_key(key: str) -> str:
    if _MAP_KEY.fullmatch(key):
        return key
    if key in _sections():
        raise UserError(f"{key} is a section, and takes `key: value` lines or dotted keys, not a value.")
    if key not in known_keys():
        same_end = [known for known in known_keys() if known.endswith(f".{key}")]
        hint = f" Did you mean {' or '.join(map(repr, same_end))}?" if same_end else suggest(key, known_keys())
        raise UserError(f"Unknown key {key!r}.{hint}")
    return key


def _as_typed(value: Any, item: Field[Any]) -> Any:
    """What people write and pydantic would refuse: a whole number as 1e4, and a choice in capitals."""
    kinds = (item.type, *get_args(item.type))
    if int in kinds and re.fullmatch(r"\d+\.?\d*[eE]\+?\d\d?", str(value)):
        return float(value)
    is_choice = item.name in ("method", "detector") or any(get_origin(kind) is Literal for kind in kinds)
    return value.lower() if is_choice and isinstance(value, str) and ":" not in value else value


def _check(experiment: Experiment) -> None:
    check_name("method", experiment.method, METHODS)
    check_name("detector", experiment.detector, DETECTORS)
    if (parts := experiment.run.workers * experiment.run.accumulate) > experiment.data.batch:
        raise UserError(
            f"run.workers × run.accumulate is {parts}, too many to share a batch of {experiment.data.batch}."
        )
    if min(experiment.data.zoom) < 0.1 or max(experiment.data.zoom) > 10:
        raise UserError("data.zoom must lie between 0.1 and 10.")
    if experiment.adapt.invert and experiment.adapt.batch_norm == "target":
        raise UserError("adapt.invert shows the teacher negatives, so adapt.batch_norm cannot be target.")
    if not all(0 <= chance <= 1 for chance in experiment.strong.erase):
        raise UserError("strong.erase is a list of chances, each from 0 to 1.")
    for name in DATASETS:
        if (spec := getattr(experiment, name)) is not None:
            check_exists(spec.path, f"--{name.replace('_', '-')}")


def check_exists(place: str | Location, what: str) -> None:
    path = locate(place)
    if (isinstance(path, Path) and not path.is_absolute()) or not path.exists():
        siblings = [sibling.name for sibling in path.parent.glob("*")]
        raise UserError(f"{what}: {path} does not exist.{suggest(path.name, siblings)}")


def data_spec(data: str | Path, **options: Any) -> DataSpec:
    """The dataset of a command that takes just one."""
    path = located(data)
    check_exists(path, "The dataset")
    try:
        return TypeAdapter(DataSpec).validate_python({**options, "path": str(path)})
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{first['loc'][0]} cannot be {first['input']!r}: {first['msg'].lower()}.") from error

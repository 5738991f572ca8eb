"""A user's own trained model: finding its file, and what it says about the run that starts from it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from crossteach_trainers.config import ARCHITECTURE
from crossteach_trainers.engine.job import MODEL
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import cache_folder, copy_file, described, on_disk
from crossteach_trainers.remote import is_remote

from .machine import located
from .settings import MLFLOW_SCHEMES, Settings, check_exists, flatten
from .store import download_model


@contextmanager
def model_file(model: str | Path) -> Iterator[Path]:
    """From a run's or a sweep's folder, a model file or an MLflow URI, a file on this machine."""
    if str(model).startswith(MLFLOW_SCHEMES):
        with tempfile.TemporaryDirectory() as scratch:
            yield download_model(str(model), Path(scratch))
        return
    check_exists(path := located(model), "The model")
    found = [file for file in (path, path / MODEL, path / "artifacts" / MODEL) if file.is_file()]
    if not found:
        raise UserError(f"{path} has no {MODEL}. If its run has not finished, the same `train` command resumes it.")
    with on_disk(found[0]) as file:
        yield file


@dataclass(frozen=True)
class OwnModel:
    file: str
    origin: str
    classes: tuple[str, ...]
    defaults: Settings  # how it sees images, unless the user says otherwise
    architecture: Settings = field(default_factory=dict)

    def as_backbone(self) -> "OwnModel":
        """An Ultralytics model of other classes is only a starting point, and its image size does not bind."""
        return self if self.architecture else replace(self, defaults={})

    def fixed(self, layers: Sequence[Settings]) -> Settings:
        detector = self.architecture.get("detector")
        if detector and any(str(layer.get("detector", detector)).lower() != detector.lower() for layer in layers):
            raise UserError(f"--weights is a {detector} detector, and stays one. Leave out --detector.")
        return {**self.architecture, "model.weights": self.file}


def own_model(weights: Any) -> OwnModel | None:
    """None for a published model's name, or an architecture's."""
    if not isinstance(weights, str) or weights.endswith((".yaml", ".yml")):
        return None
    if is_remote(weights) or weights.startswith(MLFLOW_SCHEMES):
        file = _kept_copy(weights)
    elif Path(weights).is_absolute() and Path(weights).exists():
        with model_file(weights) as file:
            pass
    else:
        return None
    return _read(file, described(file))


def _kept_copy(address: str) -> Path:
    with model_file(address) as fetched:
        kept = cache_folder() / "weights" / described(fetched)[-17:-1] / fetched.name
        copy_file(fetched, kept)
    return kept


@lru_cache(maxsize=4)
def _read(file: Path, origin: str) -> OwnModel:
    from crossteach_trainers.detectors.store import SUFFIX, read_spec

    if file.suffix == SUFFIX:
        spec = read_spec(file)
        sections = {name: asdict(spec)[name] for name in ARCHITECTURE}
        sizes = dict(zip(("data.size", "data.short_side"), spec.sides(1 / spec.zoom), strict=True))
        return OwnModel(str(file), origin, spec.classes, sizes, flatten(sections))
    from crossteach_trainers.detectors.ultralytics_files import read_weights

    _, trained, _, size = read_weights(str(file))
    return OwnModel(str(file), origin, tuple(map(str, trained.names.values())), {"data.size": size} if size else {})

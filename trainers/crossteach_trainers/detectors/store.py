"""The model file: a detector's weights with all that is needed to use them."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..config import Config, from_dict
from ..data.dataset import Dataset
from ..data.geometry import box_sides
from ..errors import UserError
from ..files import described
from ..remote import Location
from ..tensor_files import read_tensors, write_tensors
from . import detector_class
from .base import Detector, Spec

FORMAT = 2
SUFFIX = ".safetensors"
EXTRA = "extra/"


class Model(NamedTuple):
    detector: Detector
    min_score: float  # the confidence with the best F1 on source validation
    extra: dict[str, Tensor]  # what else a burn-in trained, for adaptation to start from
    note: dict[str, Any]  # what its run measured of it


def initial_detector(config: Config, classes: tuple[str, ...], source: Dataset) -> Detector:
    """The seeded starting point of a run. It downloads pretrained weights if need be."""
    sections = config.model, config.fcos, config.yolov5, config.rcnn
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        spec = Spec(config.detector, classes, config.data.size, config.data.short_side, *sections)
        if (weights := config.model.weights or "").endswith(SUFFIX):
            return _continued(Path(weights), spec)
        detector = detector_class(config.detector).initial(spec)
    if len(sides := box_sides(source, config.data)):
        detector.fit_to(torch.from_numpy(sides))
    return detector


def _continued(file: Path, wanted: Spec) -> Detector:
    """An earlier run's detector, for the wanted classes. Those that it knows by name keep their weights."""
    old = load_model(file).detector
    if old.spec.detector != wanted.detector:
        raise UserError(f"--weights {file} is a {old.spec.detector} detector, not {wanted.detector}.")
    new = type(old)(replace(wanted, network=old.spec.network, letterbox=old.spec.letterbox, origin=described(file)))
    for (before, known), (after, keys) in zip(old.class_outputs().items(), new.class_outputs().items(), strict=True):
        rows = {key: row for row, key in enumerate(known)}
        kept = [(row, rows[key]) for row, key in enumerate(keys) if key in rows]
        for learnt, fresh in zip(before.parameters(), after.parameters(), strict=True):
            if learnt.shape[1:] == fresh.shape[1:]:
                fresh.data[[row for row, _ in kept]] = learnt.data[[row for _, row in kept]]
                learnt.data = fresh.data
    _load_weights(new, old.state_dict(), file)
    return new


def _load_weights(detector: Detector, tensors: dict[str, Tensor], path: Location) -> None:
    try:
        detector.load_state_dict(tensors)
    except RuntimeError as error:
        kind = detector.spec.detector
        raise UserError(f"The weights in {path} do not fit this {kind} detector: {str(error)[:300]}") from error


def save_model(
    path: Location, detector: Detector, min_score: float = 0.0, extra: dict[str, Tensor] | None = None, **note: Any
) -> None:
    tensors = {**detector.state_dict(), **{EXTRA + name: tensor for name, tensor in (extra or {}).items()}}
    write_tensors(path, "model", FORMAT, tensors, {"spec": asdict(detector.spec), "min_score": min_score, "note": note})


def load_model(path: Location) -> Model:
    """The detector is on the CPU, in eval mode."""
    tensors, about = read_tensors(path, "model", FORMAT)
    extra = {name.removeprefix(EXTRA): tensors.pop(name) for name in list(tensors) if name.startswith(EXTRA)}
    spec = from_dict(Spec, about["spec"])
    detector = detector_class(spec.detector)(spec)
    _load_weights(detector, tensors, path)
    return Model(detector.eval(), about["min_score"], extra, about.get("note", {}))


def read_spec(path: Location) -> Spec:
    return from_dict(Spec, read_tensors(path, "model", FORMAT)[1]["spec"])


def weights_hash(detector: Detector) -> str:
    content = hashlib.sha256()
    for tensor in detector.state_dict().values():
        content.update(tensor.cpu().contiguous().numpy().tobytes())
    return content.hexdigest()[:20]

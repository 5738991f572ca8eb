"""The model file: a detector's weights with all that is needed to use them."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..config import Config, from_dict
from ..data.dataset import Dataset
from ..data.geometry import box_sides
from ..errors import UserError
from ..tensor_files import read_tensors, write_tensors
from . import detector_class
from .base import Detector, Spec

FORMAT = 1
EXTRA = "extra/"


class Model(NamedTuple):
    detector: Detector
    min_score: float  # the confidence with the best F1 on source validation
    extra: dict[str, Tensor]  # what else a burn-in trained, for adaptation to start from


def initial_detector(config: Config, classes: tuple[str, ...], source: Dataset) -> Detector:
    """The seeded starting point of a run. It downloads pretrained weights if need be."""
    sections = config.model, config.fcos, config.yolov5, config.rcnn
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        spec = Spec(config.detector, classes, config.data.size, config.data.short_side, *sections)
        detector = detector_class(config.detector).initial(spec)
    if len(sides := box_sides(source, config.data)):
        detector.fit_to(torch.from_numpy(sides))
    return detector


def save_model(path: Path, detector: Detector, min_score: float = 0.0, extra: dict[str, Tensor] | None = None) -> None:
    tensors = {**detector.state_dict(), **{EXTRA + name: tensor for name, tensor in (extra or {}).items()}}
    write_tensors(path, "model", FORMAT, tensors, {"spec": asdict(detector.spec), "min_score": min_score})


def load_model(path: Path) -> Model:
    """The detector is on the CPU, in eval mode."""
    tensors, about = read_tensors(path, "model", FORMAT)
    extra = {name.removeprefix(EXTRA): tensors.pop(name) for name in list(tensors) if name.startswith(EXTRA)}
    spec = from_dict(Spec, about["spec"])
    detector = detector_class(spec.detector)(spec)
    try:
        detector.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"The weights in {path} do not fit its {spec.detector} detector: {str(error)[:300]}") from error
    return Model(detector.eval(), about["min_score"], extra)


def weights_hash(detector: Detector) -> str:
    content = hashlib.sha256()
    for tensor in detector.state_dict().values():
        content.update(tensor.cpu().contiguous().numpy().tobytes())
    return content.hexdigest()[:20]

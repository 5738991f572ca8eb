"""The model file: a detector's weights with all that is needed to use them."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch

from ..config import Config, from_dict
from ..errors import UserError
from ..tensor_files import read_tensors, write_tensors
from . import DETECTORS, detector_class
from .base import Detector, Spec

FORMAT = 1


class Model(NamedTuple):
    detector: Detector
    min_score: float  # the confidence with the best F1 on validation


def initial_detector(config: Config, classes: tuple[str, ...]) -> Detector:
    """The seeded starting point of a run. It downloads pretrained weights if need be."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        spec = Spec(config.detector, classes, config.data.size, config.model, config.fcos)
        return detector_class(config.detector).initial(spec)


def save_model(path: Path, detector: Detector, min_score: float = 0.0) -> None:
    write_tensors(path, "model", FORMAT, detector.state_dict(), {"spec": asdict(detector.spec), "min_score": min_score})


def load_model(path: Path) -> Model:
    """The detector is on the CPU, in eval mode."""
    tensors, about = read_tensors(path, "model", FORMAT)
    spec = from_dict(Spec, about["spec"])
    if spec.detector not in DETECTORS:
        raise UserError(f"{path} holds a {spec.detector!r} detector, which this release lacks. Upgrade crossteach.")
    detector = detector_class(spec.detector)(spec)
    try:
        detector.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"The weights in {path} do not fit its {spec.detector} detector: {str(error)[:300]}") from error
    return Model(detector.eval(), about["min_score"])


def weights_hash(detector: Detector) -> str:
    content = hashlib.sha256()
    for tensor in detector.state_dict().values():
        content.update(tensor.cpu().contiguous().numpy().tobytes())
    return content.hexdigest()[:20]

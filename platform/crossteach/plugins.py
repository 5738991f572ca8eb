"""A user's own methods and detectors: finding them, and the files that workers need for them."""

import sys
import sysconfig
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from crossteach_trainers.config import Config
from crossteach_trainers.detectors import detector_class
from crossteach_trainers.errors import UserError
from crossteach_trainers.methods import method_class


def _own(names: Iterable[str]) -> list[str]:
    """The top-level modules of the names that are import paths."""
    return [name.partition(":")[0].partition(".")[0] for name in names if ":" in name]


def check_pair(config: Config) -> None:
    """Import the method and the detector, from the working directory if need be, and refuse a pair that cannot work."""
    from crossteach_trainers.detectors.base import DenseDetector

    if _own([config.method, config.detector]) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    method, detector = method_class(config.method), detector_class(config.detector)
    if method.needs_dense and not issubclass(detector, DenseDetector):
        raise UserError(
            f"{config.method} compares student and teacher at every location, and {config.detector} predicts only for "
            "its own proposals. Use fcos, yolo or yolov5, or a method such as vt."
        )


def files_of(*names: str) -> list[str]:
    """The files and folders of those of these classes that are not installed."""
    modules = [import_module(module) for module in dict.fromkeys(_own(names))]
    paths = [Path(next(iter(getattr(module, "__path__", [])), None) or module.__file__ or "") for module in modules]
    return [str(path) for path in paths if not path.is_relative_to(sysconfig.get_path("purelib"))]

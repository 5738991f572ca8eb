"""The detectors, by name. Each is imported only when asked for, since Ultralytics is AGPL and slow to load."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base import Detector

DETECTORS = {"fcos": "fcos:Fcos", "yolo": "yolo:Yolo"}


def detector_class(name: str) -> type["Detector"]:
    module, attribute = DETECTORS[name].split(":")
    found: type[Detector] = getattr(import_module(f".{module}", __name__), attribute)
    return found

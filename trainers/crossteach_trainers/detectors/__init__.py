"""The detectors. Importing this package loads neither torch nor Ultralytics, which is AGPL."""

from typing import TYPE_CHECKING

from ..registry import load_class

if TYPE_CHECKING:
    from .base import Detector

DETECTORS = {
    "fcos": f"{__name__}.fcos:Fcos",
    "yolo": f"{__name__}.yolo:Yolo",
    "yolov5": f"{__name__}.yolov5:YoloV5",
    "faster-rcnn": f"{__name__}.faster_rcnn:FasterRcnn",
}


def detector_class(name: str) -> type["Detector"]:
    from .base import Detector

    return load_class("detector", name, DETECTORS, Detector)  # type: ignore[type-abstract]

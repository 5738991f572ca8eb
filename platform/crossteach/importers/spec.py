"""How a user names a dataset."""

from dataclasses import dataclass, field
from typing import Literal

from crossteach_trainers.config import setting

Format = Literal["coco", "yolo", "voc", "kitti", "bdd100k", "cityscapes", "images"]
ClassMap = dict[str, str | None]


def class_map_setting(description: str) -> ClassMap:
    return field(default_factory=dict, metadata={"description": description})


@dataclass(frozen=True)
class DataSpec:
    path: str = field(metadata={"description": "The dataset: a file, a folder, or prepared shards."})
    format: Format | None = setting(None, "Unset: recognised from the path.")
    split: str | None = setting(None, "A split's name, or several joined by `+`. Unset: the one that suits the role.")
    classes: ClassMap = class_map_setting("A class map for this dataset.")
    fog: str | None = setting(None, "Foggy Cityscapes: `0.005`, `0.01`, `0.02` or `all`.")
    time_of_day: str | None = setting(None, "BDD100K: keep only `daytime`, `night` or `dawn/dusk`.")
    box_frame: Literal["stated", "actual"] | None = setting(
        None, "Where labels state another size than the image has: which of the two the boxes were drawn on."
    )
    fps: float | None = setting(
        None, "Frames taken from each second of video. Unset: 5, and up to 1,000 a video.", gt=0
    )
    skip_broken: bool = setting(False, "Leave out images that are missing or cannot be decoded.")

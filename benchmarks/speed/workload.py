"""The work that every contestant does: generated photographs with boxes, in YOLO's layout."""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIDE = 640  # of the files
WARM_UP = 3  # steps


@dataclass(frozen=True)
class Workload:
    folder: str
    size: int
    classes: int
    boxes: int  # in an image
    device: str
    threads: int = 1
    batch: int = 8
    steps: int = 8  # that are timed

    @property
    def data(self) -> Path:
        return Path(self.folder, f"data-{self.classes}-{self.boxes}")

    def as_argument(self) -> str:
        return json.dumps(asdict(self))

    def write_data(self, **counts: int) -> None:
        random = np.random.default_rng(0)
        for split, count in counts.items():
            for kind in ("images", "labels"):
                (self.data / kind / split).mkdir(parents=True, exist_ok=True)
            for number in range(len(list((self.data / "labels" / split).iterdir())), count):
                image = Image.fromarray(random.integers(256, size=(80, 80, 3), dtype=np.uint8)).resize((SIDE, SIDE))
                sides = random.uniform(0.3, 1, (self.boxes, 2)) / self.boxes**0.5
                centres, lines = sides / 2 + random.random((self.boxes, 2)) * (1 - sides), []
                for (x, y), (w, h), label in zip(
                    centres, sides, random.integers(self.classes, size=self.boxes), strict=True
                ):
                    corners = [SIDE * value for value in (x - w / 2, y - h / 2, x + w / 2, y + h / 2)]
                    ImageDraw.Draw(image).rectangle(corners, f"hsv({360 * label // self.classes},90%,90%)", "black")
                    lines.append(f"{label} {x:.5f} {y:.5f} {w:.5f} {h:.5f}\n")
                image.save(self.data / "images" / split / f"{number}.jpg", quality=85)
                (self.data / "labels" / split / f"{number}.txt").write_text("".join(lines))
        names = [f"class{label}" for label in range(self.classes)]
        for name, val in (("data", "val"), ("many", "many")):
            (self.data / f"{name}.yaml").write_text(
                f"path: {self.data}\ntrain: images/train\nval: images/{val}\nnames: {names}\n"
            )

    def timed(self, steps: Iterable[object]) -> list[float]:
        """The seconds that each step takes, after the first few."""
        import torch

        ends = []
        for _ in zip(range(WARM_UP + self.steps), steps, strict=False):
            if self.device == "cuda":
                torch.cuda.synchronize()
            ends.append(time.perf_counter())
        return list(np.diff(ends)[WARM_UP - 1 :].tolist())

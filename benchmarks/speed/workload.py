"""The work that every contestant does: generated photographs with boxes, in YOLO's layout."""

import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIDE = 640  # of the files
WARM_UP = 3  # steps
GPU_SECONDS = 4  # that are timed, at least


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

    def _write_image(self, split: str, number: int) -> None:
        random = np.random.default_rng([number, *split.encode()])
        image = Image.fromarray(random.integers(256, size=(80, 80, 3), dtype=np.uint8)).resize((SIDE, SIDE))
        sides = random.uniform(0.3, 1, (self.boxes, 2)) / self.boxes**0.5
        centres, lines = sides / 2 + random.random((self.boxes, 2)) * (1 - sides), []
        for (x, y), (w, h), label in zip(centres, sides, random.integers(self.classes, size=self.boxes), strict=True):
            corners = [SIDE * value for value in (x - w / 2, y - h / 2, x + w / 2, y + h / 2)]
            ImageDraw.Draw(image).rectangle(corners, f"hsv({360 * label // self.classes},90%,90%)", "black")
            lines.append(f"{label} {x:.5f} {y:.5f} {w:.5f} {h:.5f}\n")
        image.save(self.data / "images" / split / f"{number}.jpg", quality=85)
        (self.data / "labels" / split / f"{number}.txt").write_text("".join(lines))

    def write_data(self, **counts: int) -> None:
        for split, count in counts.items():
            for kind in ("images", "labels"):
                (self.data / kind / split).mkdir(parents=True, exist_ok=True)
            missing = [n for n in range(count) if not (self.data / "labels" / split / f"{n}.txt").exists()]
            with ProcessPoolExecutor() as pool:
                list(pool.map(partial(self._write_image, split), missing, chunksize=16))
        names = [f"class{label}" for label in range(self.classes)]
        for name, val in (("data", "val"), ("many", "many")):
            (self.data / f"{name}.yaml").write_text(
                f"path: {self.data}\ntrain: images/train\nval: images/{val}\nnames: {names}\n"
            )

    def timed(self, steps: Iterator[object]) -> list[float]:
        watch = Stopwatch(self)
        while not watch.tick():
            next(steps)
        return watch.seconds()


class Stopwatch:
    def __init__(self, work: Workload) -> None:
        self.work, self.ends = work, list[float]()

    def tick(self) -> bool:
        """Call it after each step, until it is true."""
        if self.work.device == "cuda":
            sys.modules["torch"].cuda.synchronize()
        self.ends.append(time.perf_counter())
        if len(self.ends) <= WARM_UP + self.work.steps:
            return False
        return self.work.device == "cpu" or self.ends[-1] - self.ends[WARM_UP] > GPU_SECONDS

    def seconds(self) -> list[float]:
        """Of each step. A GPU's come in bursts, from loaders with a head start: so the means of the last 3 quarters."""
        steps = np.diff(self.ends[WARM_UP:])
        return list(map(float, steps if self.work.device == "cpu" else map(np.mean, np.array_split(steps, 4)[1:])))

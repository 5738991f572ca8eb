"""Odd cameras on the demo's scenes, to find where a run goes wrong: python benchmarks/shifts.py OUT > LIST

LIST is for `matrix.py`. A run takes about a minute.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from crossteach.scenes import CLASSES, degraded, scene
from crossteach.settings import RECIPES, from_file
from crossteach.showcase import SIZE
from pairs import Sample, write

Camera = Callable[[Image.Image, Generator], Image.Image]


def picture(pixels: ArrayLike) -> Image.Image:
    return Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))


def flares(image: Image.Image, random: Generator) -> Image.Image:
    for x, y in random.integers(0, SIZE - 10, (5, 2)).tolist():
        ImageDraw.Draw(image).ellipse((x, y, x + 8, y + 8), (255, 255, 200))
    return image


def rain(image: Image.Image, random: Generator) -> Image.Image:
    for x, y in random.integers(0, SIZE, (60, 2)).tolist():
        ImageDraw.Draw(image).line((x, y, x + 5, y + 14), (230, 230, 230))
    return image


CAMERAS: dict[str, Camera] = {
    "stripes": degraded,
    "dim": lambda image, random: picture(0.08 * np.asarray(image) + random.normal(5, 3, (SIZE, SIZE, 3))),
    "edges": lambda image, _: image.filter(ImageFilter.FIND_EDGES),
    "blur": lambda image, _: image.filter(ImageFilter.GaussianBlur(3.5)),
    "flares": flares,
    "rain": rain,
    "solarised": lambda image, _: ImageOps.solarize(image, 150),
    "half-negatives": lambda image, random: ImageOps.invert(image) if random.random() < 0.5 else image,
    "blocks": lambda image, _: image.reduce(6).resize(image.size, Image.Resampling.NEAREST),
}


def samples(count: int, seed: int, camera: Camera = lambda image, _: image, empty: float = 0) -> list[Sample]:
    """The share `empty` of them hold no object, on a brighter ground than any of the others."""
    random = np.random.default_rng(seed)

    def sample() -> Sample:
        image, shapes = scene(random, SIZE)
        if empty and random.random() < empty:
            return Sample(picture(random.integers(40, 250, (7, 7, 3))).resize(image.size), [])
        return Sample(camera(image, random), [(CLASSES[label], list(map(float, box))) for label, box in shapes])

    return [sample() for _ in range(count)]


def main(out: Path) -> None:
    source = {"source_train": samples(600, 0), "source_val": samples(100, 1)}
    targets = {name: (samples(200, 50, camera), samples(100, 51, camera)) for name, camera in CAMERAS.items()}
    targets["mostly-empty"] = samples(200, 50, empty=0.85), samples(700, 51, empty=0.85)
    for name, (train, val) in targets.items():
        write({**source, "target_train": train, "target_val": val}, out / name)
        print(name, out / name, *(f"{key}={value}" for key, value in from_file(RECIPES / "demo.yaml").items()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

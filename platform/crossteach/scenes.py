"""Generated scenes of shapes on clutter, and a degraded camera to see them through."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("disc", "square", "triangle")


def scene(random: np.random.Generator, size: int) -> tuple[Image.Image, list[tuple[int, list[int]]]]:
    """An image, and each shape's class and [x, y, width, height]."""
    ground = random.integers(40, 140, (4, 4, 3), np.uint8)
    image = Image.fromarray(ground).resize((size, size), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    for _ in range(6):
        draw.line(random.integers(0, size, 4).tolist(), tuple(random.integers(20, 200, 3).tolist()), 1)
    shapes = []
    for cell in random.permutation(4)[: random.integers(2, 5)]:  # one to a quadrant, so that none hides another
        side, label = int(random.integers(size // 5, size * 2 // 5)), int(random.integers(len(CLASSES)))
        x, y = (np.array(divmod(cell, 2)) * size // 2 + random.integers(0, size // 2 - side, 2)).tolist()
        colour = tuple(random.permutation([255, *random.integers(90, 256, 2)]).tolist())
        right, bottom = x + side - 1, y + side - 1
        if CLASSES[label] == "triangle":
            draw.polygon([(x, bottom), (right, bottom), ((x + right) / 2, y)], colour)
        else:
            (draw.ellipse if CLASSES[label] == "disc" else draw.rectangle)((x, y, right, bottom), colour)
        shapes.append((label, [x, y, side, side]))
    return image, shapes


def degraded(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Seen through haze, by a sensor with grain and stripes. Some images are far worse than others."""
    severity = random.uniform(0.3, 1)
    clear = 0.9 - 0.6 * severity
    pixels = np.asarray(image, np.float64) * clear + random.uniform(110, 170) * (1 - clear)
    pixels += random.normal(0, 35 * severity, pixels.shape) + random.normal(0, 40 * severity, (1, image.width, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_scenes(folder: Path, name: str, count: int, size: int, hazy: bool, seed: int) -> Path:
    """Images in `folder/name`, and their labels in the COCO file that is returned."""
    random = np.random.default_rng(seed)
    (folder / name).mkdir(parents=True, exist_ok=True)
    images: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    for number in range(count):
        image, shapes = scene(random, size)
        images.append({"id": number, "file_name": f"{name}/{number:04}.jpg", "width": size, "height": size})
        (degraded(image, random) if hazy else image).save(folder / images[-1]["file_name"], quality=92)
        for label, bbox in shapes:
            boxes.append({"id": len(boxes) + 1, "image_id": number, "category_id": label, "bbox": bbox})
    categories = [{"id": label, "name": own} for label, own in enumerate(CLASSES)]
    file = folder / f"{name}.json"
    file.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return file

"""Make more domain shifts from street-weather and microscopes: python benchmarks/pairs.py DATA OUT

Each is a folder like the originals: `{source,target}_{train,val}.json`, and images in folders of those names.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter, ImageOps

SPLITS = ("source_train", "source_val", "target_train", "target_val")


class Sample(NamedTuple):
    image: Path | Image.Image
    boxes: list[tuple[str, list[float]]]  # class, and x, y, width, height


Pair = dict[str, list[Sample]]


def read(folder: Path) -> Pair:
    pair = {}
    for split in SPLITS:
        coco, boxes = json.loads((folder / f"{split}.json").read_bytes()), defaultdict(list)
        names = {category["id"]: category["name"] for category in coco["categories"]}
        for box in coco["annotations"]:
            boxes[box["image_id"]].append((names[box["category_id"]], box["bbox"]))
        pair[split] = [Sample(folder / image["file_name"], boxes[image["id"]]) for image in coco["images"]]
    return pair


def write(pair: Pair, folder: Path) -> None:
    classes = sorted({name for sample in pair["source_train"] for name, _ in sample.boxes})
    for split, samples in pair.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        coco: dict[str, list[Any]] = {"images": [], "annotations": []}
        for number, (image, boxes) in enumerate(samples):
            file = folder / split / f"{number:04}.jpg"
            file.write_bytes(image.read_bytes()) if isinstance(image, Path) else image.save(file, quality=92)
            coco["images"].append({"id": number, "file_name": f"{split}/{file.name}"})
            coco["annotations"] += [{"image_id": number, "category_id": classes.index(c), "bbox": b} for c, b in boxes]
        coco["categories"] = [{"id": label, "name": name} for label, name in enumerate(classes)]
        (folder / f"{split}.json").write_text(json.dumps(coco))


def opened(sample: Sample) -> Image.Image:
    return Image.open(sample.image) if isinstance(sample.image, Path) else sample.image


def in_target(pair: Pair, change: Callable[[list[Sample]], list[Sample]]) -> Pair:
    return {split: change(samples) if split.startswith("target") else samples for split, samples in pair.items()}


def grey_and_noisy(samples: list[Sample]) -> list[Sample]:
    random = np.random.default_rng(len(samples))
    greys = (np.asarray(ImageOps.grayscale(opened(sample))) for sample in samples)
    noisy = (Image.fromarray(random.normal(0.6 * grey, 14).clip(0, 255).astype(np.uint8)) for grey in greys)
    return [Sample(image, sample.boxes) for image, sample in zip(noisy, samples, strict=True)]


def thermal_like(samples: list[Sample]) -> list[Sample]:
    """Grey, and with dark things bright."""
    return [sample._replace(image=ImageOps.invert(ImageOps.grayscale(opened(sample)))) for sample in samples]


def other_stain(samples: list[Sample]) -> list[Sample]:
    """With the colours' channels swapped, and out of focus."""
    swapped = (Image.fromarray(np.roll(np.asarray(opened(sample)), 1, 2)) for sample in samples)
    return [
        Sample(image.filter(ImageFilter.GaussianBlur(2)), s.boxes) for image, s in zip(swapped, samples, strict=True)
    ]


def mostly_heavy_vehicles(samples: list[Sample]) -> list[Sample]:
    """Of the images with any other class, one in five stays."""
    return [s for i, s in enumerate(samples) if {name for name, _ in s.boxes} <= {"bus", "truck"} or i % 5 == 0]


def only(samples: list[Sample], classes: set[str]) -> list[Sample]:
    """The images that hold no other class."""
    return [s for s in samples if s.boxes and {name for name, _ in s.boxes} <= classes]


def at_night(samples: list[Sample]) -> list[Sample]:
    return [sample for sample in samples if np.asarray(opened(sample)).mean() < 50]


def murky(samples: list[Sample]) -> list[Sample]:
    """As from a coarse camera under green water, and of three classes alone."""
    changed = []
    for sample in only(samples, {"bus", "car", "truck"}):
        coarse = opened(sample).reduce(3).resize(opened(sample).size, Image.Resampling.NEAREST)
        changed.append(sample._replace(image=coarse.convert("RGB", (0.2, 0, 0, 10, 0, 0.6, 0, 60, 0, 0, 0.5, 50))))
    return changed


def dark_field(samples: list[Sample]) -> list[Sample]:
    """Bright cells on a dark ground."""
    return [s._replace(image=ImageOps.autocontrast(ImageOps.invert(opened(s)))) for s in samples]


def fluorescent(samples: list[Sample]) -> list[Sample]:
    """The stain glows green, with a halo and shot noise. No inversion undoes it."""
    random, changed = np.random.default_rng(len(samples)), []
    for sample in samples:
        stain = ImageOps.autocontrast(ImageOps.invert(ImageOps.grayscale(opened(sample))))
        light = np.asarray(Image.blend(stain, stain.filter(ImageFilter.GaussianBlur(6)), 0.3)) / 255
        pixels = random.poisson(60 * light[..., None] ** 1.5 * [0.2, 1, 0.4] + 1) * 4
        changed.append(sample._replace(image=Image.fromarray(pixels.clip(0, 255).astype(np.uint8))))
    return changed


def relief(samples: list[Sample]) -> list[Sample]:
    """Grey, and as if lit from one side."""
    smooth = (ImageOps.grayscale(opened(sample)).filter(ImageFilter.GaussianBlur(1.5)) for sample in samples)
    lit = (ImageOps.autocontrast(image.filter(ImageFilter.EMBOSS)) for image in smooth)
    return [Sample(image, sample.boxes) for image, sample in zip(lit, samples, strict=True)]


def sideways(samples: list[Sample]) -> list[Sample]:
    """From a camera on its side."""
    return [
        Sample(opened(s).transpose(Image.Transpose.TRANSPOSE), [(name, [y, x, h, w]) for name, (x, y, w, h) in s.boxes])
        for s in samples
    ]


def upside_down(samples: list[Sample]) -> list[Sample]:
    """From a camera that hangs from a ceiling."""
    changed = []
    for sample in samples:
        width, height = (image := opened(sample)).size
        boxes = [(name, [width - x - w, height - y - h, w, h]) for name, (x, y, w, h) in sample.boxes]
        changed.append(Sample(image.rotate(180), boxes))
    return changed


def mostly_empty(samples: list[Sample], side: int = 96) -> list[Sample]:
    """As from a camera that runs all day: about four images in five show only a patch of background, reflected."""
    random, changed = np.random.default_rng(len(samples)), []
    for number, sample in enumerate(samples):
        pixels, boxes = np.asarray(opened(sample)), np.array([box for _, box in sample.boxes]).reshape(-1, 4)
        corners = random.integers(0, np.array(pixels.shape[1::-1]) - side + 1, (500, 1, 2))
        touched = ((corners < boxes[:, :2] + boxes[:, 2:]) & (corners + side > boxes[:, :2])).all(2).any(1)
        rest = [(0, length - side) for length in pixels.shape[:2]] + [(0, 0)]
        changed += [sample] * (number % 2)
        for [(x, y)] in corners[~touched][:4]:
            changed.append(Sample(Image.fromarray(np.pad(pixels[y : y + side, x : x + side], rest, "symmetric")), []))
    return changed


def tiled(samples: list[Sample], across: int = 2, side: int = 160) -> list[Sample]:
    """Several images in one, and so smaller objects."""
    mosaics, count = [], across**2
    for start in range(0, len(samples) - count + 1, count):
        canvas, boxes = Image.new("RGB", (across * side,) * 2), []
        for place, sample in enumerate(samples[start : start + count]):
            image, left, top = opened(sample), place % across * side, place // across * side
            canvas.paste(image.resize((side, side)), (left, top))
            scale = np.array([side / image.width, side / image.height] * 2)
            boxes += [(name, (scale * box + [left, top, 0, 0]).tolist()) for name, box in sample.boxes]
        mosaics.append(Sample(canvas, boxes))
    return mosaics


def close_up(samples: list[Sample], share: float = 0.6) -> list[Sample]:
    """The middle of each image, and so larger objects. A box stays if half of it does."""
    cropped = []
    for sample in samples:
        image, boxes = opened(sample), []
        size = (share * np.array(image.size)).round()
        corner = (image.size - size) // 2
        for name, box in sample.boxes:
            start, end = (np.clip(point - corner, 0, size) for point in (box[:2], np.add(box[:2], box[2:])))
            if (end - start).prod() > box[2] * box[3] / 2:
                boxes.append((name, [*start, *(end - start)]))
        cropped.append(Sample(image.crop((*corner, *(corner + size))), boxes))
    return cropped


def main(data: Path, out: Path) -> None:
    street, cells = read(data / "street-weather"), read(data / "microscopes")
    one_lab = cells["source_train"]
    pairs = {
        "street-30-images": {**street, "target_train": street["target_train"][:30]},
        "street-heavy-vehicles": in_target(street, mostly_heavy_vehicles),
        "street-two-classes": in_target(street, partial(only, classes={"motorbike", "person"})),
        "street-one-class": in_target(street, partial(only, classes={"truck"})),
        "street-night": in_target(street, at_night),
        "street-mostly-empty": in_target(street, mostly_empty),
        "street-murky": in_target(street, murky),
        "street-half-size": in_target(street, tiled),
        "street-close-up": in_target(street, close_up),
        "street-small-objects": {split: tiled(samples, 4) for split, samples in street.items()},
        "street-thermal": in_target(street, thermal_like),
        "street-sideways": in_target(street, sideways),
        "street-thermal-upside-down": in_target(in_target(street, thermal_like), upside_down),
        "microscopes-fluorescent": in_target(cells, fluorescent),
        "microscopes-relief": in_target(cells, relief),
        "microscopes-other-stain": in_target(cells, other_stain),
        "microscopes-dark-field": in_target(cells, dark_field),
        "microscopes-grey": in_target(cells, grey_and_noisy),
        "microscopes-close-up": in_target(cells, partial(close_up, share=0.4)),
        "microscopes-no-shift": {
            **cells,
            **{"source_train": one_lab[::2], "target_train": one_lab[1::4], "target_val": one_lab[3::4]},
        },
        "microscopes-reversed": dict(zip(SPLITS, (cells[split] for split in SPLITS[2:] + SPLITS[:2]), strict=True)),
    }
    for name, pair in pairs.items():
        write(pair, out / name)
        print(name, {split: len(samples) for split, samples in pair.items()})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

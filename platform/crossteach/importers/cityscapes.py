"""Cityscapes and Foggy Cityscapes, with boxes from the instance masks."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from crossteach_trainers.errors import UserError

from .pictures import checked_image
from .records import Box, Listing, Record, Splits
from .spec import DataSpec
from .tree import Tree, by_split_folder

CLEAR, FOGGY, MASKS = "leftImg8bit", "leftImg8bit_foggy", "gtFine"
# By label id. Caravans and trailers (29 and 30) are not among the benchmark's classes.
CLASSES = {24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"}
_NAME = re.compile(r"(?P<scene>.+)_leftImg8bit(?:_foggy_beta_(?P<fog>[\d.]+))?\.\w+")


def _find(root: Path, name: str, tree: Tree) -> Path | None:
    """Also where each of the downloads was unpacked into a folder of its own."""
    tops = [root, *(top for top in tree.folders(root) if "trainvaltest" in top.name)]
    return next((found for top in tops if (found := tree.child(top, name))), None)


def _given_images(path: Path) -> Path | None:
    """The image folder, if the path is that or one split of it."""
    return next((folder for folder in (path, path.parent) if folder.name in (CLEAR, FOGGY)), None)


def recognises(folder: Path, tree: Tree) -> bool:
    return bool(_given_images(folder) or _find(folder, CLEAR, tree) or _find(folder, FOGGY, tree))


def splits(path: Path, spec: DataSpec, tree: Tree) -> Splits:
    root, images = path, _given_images(path)
    if images is not None:
        root = images.parents[1] if "trainvaltest" in images.parent.name else images.parent
    else:
        images = (None if spec.fog else _find(root, CLEAR, tree)) or _find(root, FOGGY, tree)
    if images is None:
        raise UserError(f"{path} has no {FOGGY if spec.fog else CLEAR} folder.")
    within = f"{path.name}/" if path.parent == images else ""
    fog = {
        name: match["fog"] for name in tree.walk(images) if name.startswith(within) and (match := _NAME.fullmatch(name))
    }
    levels = sorted({level for level in fog.values() if level})
    if spec.fog not in (*levels, "all") and (spec.fog or len(levels) > 1):
        raise UserError(
            f"{images} has the fog levels {', '.join(levels) or 'none'}. State one, or `all`: with --fog, "
            "or in `train` with a key such as target.fog=0.02."
        )
    names = [name for name, level in fog.items() if spec.fog in (None, "all", level)]
    masks = _find(root, MASKS, tree)
    return {split: partial(_read, images, masks, found, tree) for split, found in by_split_folder(names).items()}


def _read(images: Path, masks: Path | None, names: list[str], tree: Tree, labelled: bool) -> Listing:
    listing = Listing([Record(f"{images}/{name}", name) for name in names])
    if not labelled or masks is None:
        return listing
    listing.classes = list(CLASSES.values())
    for record in listing.records:
        record.origin = f"{masks}/" + _NAME.sub(r"\g<scene>_gtFine_instanceIds.png", record.name)
        tree.watch(record.origin)
    files = list({record.origin for record in listing.records})  # the fog levels share a mask
    with ThreadPoolExecutor() as pool:
        found = dict(zip(files, pool.map(_boxes, files), strict=True))
    for record in listing.records:
        record.stated_size, record.boxes = found[record.origin]
    return listing


def _boxes(file: str) -> tuple[tuple[int, int], list[Box]]:
    """A pixel holds 1000 × label id + instance, or the bare label id in a group that was not told apart."""
    from scipy import ndimage  # slow to import, and only this format needs it

    with checked_image(file) as (_, image):
        mask = np.asarray(image)
    if mask.ndim != 2:
        raise UserError(f"{file} is in colour, and an instance mask has one channel.")
    boxes = []
    for value, extent in enumerate(ndimage.find_objects(mask, 34_000), 1):
        group = value < 1000
        if extent is not None and (name := CLASSES.get(value if group else value // 1000)):
            # All the groups of a class share a value, and one box around them all could cover the image.
            regions = ndimage.find_objects(ndimage.label(mask == value, np.ones((3, 3)))[0]) if group else [extent]
            boxes += [Box(x.start, y.start, x.stop, y.stop, name, group) for y, x in regions]
    return (mask.shape[1], mask.shape[0]), boxes

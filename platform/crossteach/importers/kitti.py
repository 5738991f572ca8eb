"""KITTI's 2D object labels."""

from functools import partial
from pathlib import Path

from crossteach_trainers.errors import UserError

from ..reading import MOST_LABEL_BYTES, read_lines
from .image_sets import listed_splits
from .records import Box, Listing, Record, Splits, numbers
from .spec import DataSpec
from .tree import WHOLE, Tree, without_suffix


def _find(folder: Path, part: str, name: str, tree: Tree) -> Path | None:
    """`<part>/<name>`, also where each of the downloads was unpacked into a folder of its own."""
    tops = [folder, *(top for top in tree.folders(folder) if top.name.startswith("data_object"))]
    return next(
        (found for top in tops if (above := tree.child(top, part)) and (found := tree.child(above, name))), None
    )


def recognises(folder: Path, tree: Tree) -> bool:
    return bool(tree.child(folder, "image_2") or _find(folder, "training", "image_2", tree))


def splits(path: Path, spec: DataSpec, tree: Tree) -> Splits:
    images = _find(path, "training", "image_2", tree) or tree.child(path, "image_2", "images")
    labels = _find(path, "training", "label_2", tree) or tree.child(path, "label_2", "labels")
    if images is None:
        raise UserError(f"{path} is not a KITTI dataset: it has no training/image_2, image_2 or images.")
    names, testing = tree.walk(images), _find(path, "testing", "image_2", tree)
    groups = listed_splits(path, names, tree) or {"train" if testing else WHOLE: names}
    groups.pop("test", None)  # that list numbers the images of `testing`
    found: Splits = {split: partial(_read, images, labels, listed, tree) for split, listed in groups.items()}
    if testing:
        found["test"] = partial(_read, testing, None, tree.walk(testing), tree)
    return found


def _read(images: Path, labels: Path | None, names: list[str], tree: Tree, labelled: bool) -> Listing:
    listing = Listing([Record(f"{images}/{name}", name) for name in names])
    if not labelled or labels is None:
        return listing
    files = {without_suffix(name): name for name in tree.walk(labels, (".txt",))}
    for record in listing.records:
        if (file := files.get(without_suffix(record.name))) is None:
            listing.notes["images without a label file, taken as background"] += 1
            continue
        record.origin = f"{labels}/{file}"
        tree.watch(record.origin)
        lines = read_lines(record.origin, MOST_LABEL_BYTES)
        record.boxes = [_box(line.split(), f"{record.origin}, line {number}") for number, line in lines]
    return listing


def _box(fields: list[str], where: str) -> Box:
    if len(fields) not in (15, 16):  # the last is a detector's score
        raise UserError(f"{where}: a KITTI label has 15 or 16 columns, and this has {len(fields)}.")
    x1, y1, x2, y2 = numbers(fields[4:8], where)
    return Box(x1, y1, x2, y2, None, True) if fields[0].lower() == "dontcare" else Box(x1, y1, x2, y2, fields[0])

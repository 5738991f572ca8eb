"""Pascal VOC, with Sim10k and labelImg: one XML file for each image."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from crossteach_trainers.errors import UserError
from crossteach_trainers.names import fold

from ..reading import read_xml
from .image_sets import listed_splits
from .records import Box, Listing, Record, Splits, is_true, numbers, stated_size
from .spec import DataSpec
from .tree import Tree, by_split_folder, without_suffix


def _roots(folder: Path, tree: Tree) -> list[Path]:
    """The folder itself or, in a VOCdevkit, each year's."""
    if folder.name.lower() == "annotations":
        return [folder.parent]
    kit = tree.child(folder, "VOCdevkit") or folder
    return [year for year in tree.folders(kit) if year.name.upper().startswith("VOC")] or [folder]


def recognises(folder: Path, tree: Tree) -> bool:
    places = (place for root in _roots(folder, tree) for place in tree.near(root))
    return any(_is_voc(place / name) for place in places for name in tree.names(place, (".xml",))[:1])


def _is_voc(file: Path) -> bool:
    try:
        return str(read_xml(file).tag).endswith("annotation")
    except UserError:
        return True  # so that reading it says what is wrong, and the labels are not silently passed over


def splits(path: Path, spec: DataSpec, tree: Tree) -> Splits:
    root, *others = _roots(path if path.is_dir() else path.parent, tree)
    if others:
        raise UserError(f"{path} has {root.name} and {others[0].name}. Give the path of the one you mean.")
    folder = tree.child(root, "JPEGImages", "images")  # not the segmentation masks beside it
    images = [f"{folder.name}/{name}" for name in tree.walk(folder)] if folder else tree.walk(root)
    groups = listed_splits(root, images, tree) or by_split_folder(images)
    return {split: partial(_read, root, names, images, tree) for split, names in groups.items()}


def _pair(root: Path, images: list[str], tree: Tree) -> tuple[dict[str, str], int]:
    """Each image's XML file, and how many files have no image."""
    by_stem = defaultdict(list)
    for image in images:
        by_stem[fold(without_suffix(image.rpartition("/")[2]))].append(image)
    pairs, strays = dict[str, str](), []
    for file in tree.walk(root, (".xml",)):
        # By the file's own name, since `filename` goes stale when images are renamed.
        if candidates := by_stem.get(fold(without_suffix(file.rpartition("/")[2]))):
            image = _nearest(f"{root}/{file}", file, candidates)
            if pairs.setdefault(image, file) != file:
                raise UserError(f"{root / file} and {root / pairs[image]} both label {image}. Remove one.")
        else:
            strays.append(file)
    unmatched = 0
    for file in strays:
        tree.watch(root / file)
        stated = _text(read_xml(root / file), "filename").replace("\\", "/").rpartition("/")[2]
        if free := [image for image in by_stem.get(fold(without_suffix(stated)), []) if image not in pairs]:
            pairs[_nearest(f"{root}/{file}", file, free)] = file
        else:
            unmatched += 1
    return pairs, unmatched


def _nearest(where: str, file: str, images: list[str]) -> str:
    """Of images with one stem, the one that shares most folder names with the XML file."""
    if len(images) == 1:
        return images[0]
    folders = set(file.split("/")[:-1])
    shared = {image: len(folders.intersection(image.split("/")[:-1])) for image in images}
    first, second, *_ = sorted(images, key=lambda image: -shared[image])
    if shared[first] == shared[second]:
        raise UserError(f"{where} could label {first} or {second}. Rename or remove one.")
    return first


def _read(root: Path, names: list[str], images: list[str], tree: Tree, labelled: bool) -> Listing:
    listing = Listing([Record(f"{root}/{name}", name) for name in names])
    if not labelled:
        return listing
    pairs, unmatched = _pair(root, images, tree)
    if images[0] in names:  # said once for the dataset, not once for each split
        listing.notes["label files left out: they have no image"] += unmatched
    for record in listing.records:
        if record.name not in pairs:
            listing.notes["images without a label file, taken as background"] += 1
            continue
        record.origin = f"{root}/{pairs[record.name]}"
        tree.watch(record.origin)
        document = read_xml(record.origin)
        if not document.tag.endswith("annotation"):
            raise UserError(
                f"{record.origin} is not a Pascal VOC file: its root is <{document.tag}>, not <annotation>."
            )
        size = _fields(next(document.iterchildren("{*}size"), ()))
        record.stated_size = stated_size(size.get("width"), size.get("height"))
        record.boxes = [_box(item, record.origin) for item in document.iter("{*}object")]
    return listing


def _text(element: Any, tag: str) -> str:
    return _fields(element).get(tag, "")


def _fields(element: Any) -> dict[str, str]:
    """The text of the direct children, so that an object's <part> is not taken for the object."""
    return {child.tag.rpartition("}")[2]: (child.text or "").strip() for child in element}


def _box(item: Any, file: str) -> Box:
    fields, corners = _fields(item), _fields(next(item.iterchildren("{*}bndbox"), ()))
    if not fields.get("name") or not corners:
        raise UserError(f"{file}, line {item.sourceline}: an <object> needs a <name> and a <bndbox>.")
    values = [corners.get(tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    x1, y1, x2, y2 = numbers(values, f"{file}, line {item.sourceline}, xmin, ymin, xmax and ymax")
    # VOC counts pixels from 1, and includes the last.
    return Box(
        min(x1, x2) - 1, min(y1, y2) - 1, max(x1, x2), max(y1, y2), fields["name"], is_true(fields.get("difficult"))
    )

"""COCO: one JSON file, or a folder with one for each split."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from crossteach_trainers.errors import UserError

from ..reading import mentions, read_json
from .locate import Locator
from .records import Box, Listing, Record, Splits, is_true, numbers, stated_size
from .spec import DataSpec
from .tree import WHOLE, Tree, split_in

ANNOTATION_FOLDERS = ("annotations", "annotation", "labels")
PREDICTIONS = "crossteach predict"  # marks our own output, which counts as labels only when it is named


def _files(folder: Path, tree: Tree) -> list[Path]:
    places = [folder, *(f for f in tree.folders(folder) if f.name.lower() in ANNOTATION_FOLDERS or split_in(f.name))]
    by_place = [tree.files(place, ".json") for place in places]
    # A folder of many JSON files has one for each image, and is not COCO.
    files = [
        file for found in by_place if len(found) <= 50 for file in found if mentions(file, "file_name", "categories")
    ]
    files = [file for file in files if not mentions(file, PREDICTIONS)]
    # The official download keeps captions and keypoints beside the boxes.
    return [file for file in files if file.name.startswith("instances_")] or files


def recognises(folder: Path, tree: Tree) -> bool:
    return bool(_files(folder, tree))


def splits(path: Path, spec: DataSpec, tree: Tree) -> Splits:
    if not path.is_dir():
        return {WHOLE: partial(_read, path, tree)}
    files = _files(path, tree)
    whole = WHOLE if len(files) == 1 else None
    namings = (
        [split_in(file.stem) or split_in(str(file.parent.relative_to(path))) or whole or file.stem for file in files],
        [file.relative_to(path).with_suffix("").as_posix() for file in files],
    )
    names = namings[len(set(namings[0])) < len(files)]
    return {name: partial(_read, file, tree) for name, file in zip(names, files, strict=True)}


class _Annotation(NamedTuple):
    image: Any
    category: Any
    bbox: Any
    crowd: Any


def _shrink(item: dict[str, Any]) -> Any:
    if "image_id" not in item or "file_name" in item:
        return item
    bbox = item.get("bbox") or _polygon_extent(item.get("segmentation"))
    return _Annotation(item["image_id"], item.get("category_id"), bbox, item.get("iscrowd") or item.get("ignore"))


def _polygon_extent(polygons: Any) -> list[float] | None:
    try:
        xs, ys = ([float(value) for polygon in polygons for value in polygon[axis::2]] for axis in (0, 1))
        return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
    except (TypeError, ValueError):
        return None


def _id(value: Any) -> str:
    """1, 1.0 and "1" are one id."""
    return str(value).strip().removesuffix(".0")


def _objects(content: dict[str, Any], key: str, needed: tuple[str, ...], path: Path) -> list[dict[str, Any]]:
    items = content.get(key) or []
    if not isinstance(items, list):
        raise UserError(f"{path}: `{key}` must be a list.")
    for item in items:
        if not isinstance(item, dict) or any(item.get(field) in (None, "") for field in needed):
            raise UserError(f"{path}: each of `{key}` needs {' and '.join(needed)}, and one is {str(item)[:120]}.")
    return items


def _read(path: Path, tree: Tree, labelled: bool) -> Listing:
    tree.watch(path)
    content = read_json(
        path, _shrink if labelled else lambda item: item if "file_name" in item or "images" in item else None
    )
    if not isinstance(content, dict) or "images" not in content:
        raise UserError(f"{path} is not a COCO dataset: it has no `images`.")
    images = _objects(content, "images", ("id", "file_name"), path)
    names = [str(image["file_name"]).strip().replace("\\", "/") for image in images]
    by_path: dict[str, Record] = {}  # merged files list an image twice
    by_id: dict[str, Record] = {}
    for image, name, found in zip(images, names, _locator(path, tree).find(names), strict=True):
        record = by_path.setdefault(found, Record(found, name, origin=str(path)))
        if labelled:
            record.stated_size = stated_size(image.get("width"), image.get("height"))
            if (other := by_id.setdefault(_id(image["id"]), record)) is not record:
                raise UserError(f"{path}: {other.name} and {name} have the same image id, {image['id']}.")
    listing = Listing(list(by_path.values()))
    if labelled:
        listing.classes = _add_boxes(content, by_id, path, listing.notes)
    return listing


def _add_boxes(content: dict[str, Any], records: dict[str, Record], path: Path, notes: Counter[str]) -> list[str]:
    """Returns the declared classes."""
    categories, names = _objects(content, "categories", ("id", "name"), path), dict[str, str]()
    for declared in categories:
        if names.setdefault(_id(declared["id"]), str(declared["name"])) != str(declared["name"]):
            raise UserError(f"{path}: two categories have the id {declared['id']}.")
    annotations = content.get("annotations") or []
    if not isinstance(annotations, list):
        raise UserError(f"{path}: `annotations` must be a list.")
    used = set()
    for annotation in annotations:
        if not isinstance(annotation, _Annotation):
            raise UserError(f"{path}: an annotation has no image_id: {str(annotation)[:120]}.")
        record, category = records.get(_id(annotation.image)), _id(annotation.category)
        if record is None:
            notes["boxes dropped: their image is not listed"] += 1
            continue
        where = f"{path}, a box of {record.name}"
        if category not in names:
            raise UserError(f"{where}: its category_id, {annotation.category}, is not among the categories.")
        if not isinstance(annotation.bbox, list) or len(annotation.bbox) != 4:
            raise UserError(f"{where}: bbox must be [x, y, width, height], and is {str(annotation.bbox)[:120]}.")
        x, y, width, height = numbers(annotation.bbox, where)
        record.boxes.append(Box(x, y, x + width, y + height, names[category], is_true(annotation.crowd)))
        used.add(category)
    # Roboflow adds a parent of all the categories, which is no class.
    parents = {str(c.get("supercategory")) for c in categories if c.get("supercategory") != c["name"]}
    return [name for category, name in names.items() if category in used or name not in parents]


def _locator(path: Path, tree: Tree) -> Locator:
    base = path.parent.parent if path.parent.name.lower() in ANNOTATION_FOLDERS else path.parent
    own = dict.fromkeys((path.stem, path.stem.partition("_")[2] or path.stem))  # instances_train2017: train2017
    roots = [*(folder / name for name in own for folder in (base, base / "images")), path.parent, base, base / "images"]
    return Locator(tree, roots, base, path)

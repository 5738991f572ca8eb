"""YOLO: a `data.yaml`, or a folder of images and text files with a list of class names."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from crossteach_trainers.errors import UserError
from crossteach_trainers.names import fold

from ..reading import MOST_LABEL_BYTES, MOST_YAML_BYTES, read_lines, read_text, read_yaml
from .locate import Locator, tails
from .records import Box, Listing, Record, Splits, check_count, numbers
from .spec import DataSpec
from .tree import Tree, by_split_folder, existing, split_in, without_suffix

SLACK = 0.5  # how far a value may lie outside 0 to 1 and still be a share of the image, and not pixels


def _yaml_files(folder: Path, tree: Tree) -> list[Path]:
    files = [
        file
        for file in tree.files(folder, ".yaml", ".yml")
        if re.search(r"^\W*names\W*:", read_text(file, MOST_YAML_BYTES), re.M)
    ]
    return [file for file in files if file.stem in ("data", "dataset")] or files


def _name_files(folder: Path, tree: Tree) -> list[Path]:
    return [file for place in tree.near(folder) for file in tree.files(place, "classes.txt", ".names")]


def recognises(folder: Path, tree: Tree) -> bool:
    if _yaml_files(folder, tree) or _name_files(folder, tree):
        return True
    labels = [tree.child(place, "labels") for place in (folder, *(f for f in tree.folders(folder) if split_in(f.name)))]
    return any(found and tree.walk(found, (".txt",)) for found in labels)


def splits(path: Path, spec: DataSpec, tree: Tree) -> Splits:
    files = _yaml_files(path, tree) if path.is_dir() else [path]
    if len(files) > 1:
        raise UserError(f"{path} has {files[0].name} and {files[1].name}. Give the path of the one you mean.")
    if not files:
        groups = by_split_folder(tree.walk(path))
        return {split: partial(_read_folder, path, names, tree) for split, names in groups.items()}
    tree.watch(files[0])
    content = read_yaml(files[0])  # a `download` entry is code, and is never looked at
    entries = {split: value for key, value in content.items() if value and (split := _split_key(str(key)))}
    if not entries:
        raise UserError(f"{files[0]} is not a YOLO dataset: it has no `train`, `val` or `test`.")
    if entries.get("val") == entries.get("train"):  # the way to say that there is no validation split
        entries.pop("val", None)
    places = {split: _places(files[0], content, value, tree) for split, value in entries.items()}
    # Roboflow names all three splits, even those that it did not export, and templates name a test split.
    optional = ("val", "test") if "roboflow" in content else ("test",)
    present = {split: found for split, found in places.items() if split not in optional or found[0].exists()}
    if missing := [place for found in (present or places).values() for place in found if not place.exists()]:
        raise UserError(f"{files[0]} names {missing[0]}, which does not exist.")
    return {split: partial(_read_listed, files[0], content, found, tree) for split, found in present.items()}


def _split_key(key: str) -> str | None:
    return split_in(key) if key.isalpha() else None


def _places(file: Path, content: dict[str, Any], entries: Any, tree: Tree) -> list[Path]:
    """The folders and list files of one split."""
    root = Path(str(content.get("path") or ".").replace("\\", "/")).expanduser()
    roots = [file.parent / root, file.parent, *(file.parent / tail for tail in tails(root.as_posix())[1:])]
    found = []
    for entry in entries if isinstance(entries, list) else [entries]:
        options = [str(Path(tail).expanduser()) for tail in tails(str(entry).rstrip("/\\")) if tail]
        if "roboflow" in content:  # its ../train/images means the folder beside the file
            options.sort(key=lambda option: option.startswith("../"))
        # A last name alone, such as `images`, could be any split's.
        options = [option for option in options if split_in(option) == split_in(options[0])]
        candidates = [base / option for option in options for base in roots] or [file.parent / str(entry)]
        found.append(next(filter(None, map(existing, candidates)), candidates[0]))
        tree.watch(found[-1])
    return found


def _read_listed(file: Path, content: dict[str, Any], places: list[Path], tree: Tree, labelled: bool) -> Listing:
    paths = []
    for place in places:
        if place.is_dir():
            paths += [f"{place}/{name}" for name in tree.walk(place)]
        else:
            lines = [line for _, line in read_lines(place)]
            paths += Locator(tree, [place.parent, file.parent], file.parent, place).find(lines)
    listing = Listing([Record(path, path.removeprefix(f"{file.parent}/")) for path in dict.fromkeys(paths)])
    return _add_labels(listing, file, content, tree) if labelled else listing


def _read_folder(folder: Path, names: list[str], tree: Tree, labelled: bool) -> Listing:
    listing = Listing([Record(f"{folder}/{name}", name) for name in names])
    if not labelled:
        return listing
    if files := _name_files(folder, tree):
        return _add_labels(listing, files[0], {"names": files[0].name}, tree)
    if files := _yaml_files(folder.parent, tree):  # one split's folder was given
        tree.watch(files[0])
        return _add_labels(listing, files[0], read_yaml(files[0]), tree)
    raise UserError(f"{folder} has YOLO labels, but no class names. Add a classes.txt with one name on each line.")


def _class_names(file: Path, names: Any, tree: Tree) -> dict[float, str]:
    if isinstance(names, str):
        tree.watch(file.parent / names)
        names = [line.strip() for line in read_text(file.parent / names).strip().splitlines()]
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not names:
        raise UserError(f"{file} has no class `names`.")
    indices = numbers(list(names), f"{file}, the keys of `names`")
    return {
        i: "null" if name is None else str(name) for i, name in zip(indices, names.values(), strict=True) if name != ""
    }


def _add_labels(listing: Listing, file: Path, content: dict[str, Any], tree: Tree) -> Listing:
    names = _class_names(file, content.get("names"), tree)
    shape = numbers(content.get("kpt_shape") or [0, 0], f"{file}, kpt_shape")
    listing.classes = list(names.values())
    label_files: dict[str, dict[str, str]] = {}
    for record in listing.records:
        folder, _, image = record.path.rpartition("/")
        if folder not in label_files:
            label_files[folder] = _label_files(Path(folder), tree)
        stem = without_suffix(image)
        if (found := label_files[folder].get(stem) or label_files[folder].get(fold(stem))) is None:
            listing.notes["images without a label file, taken as background"] += 1
            continue
        tree.watch(found)
        lines = read_lines(found, MOST_LABEL_BYTES)
        check_count(len(lines), found)
        record.origin, record.relative = found, True
        boxes = (_box(line, f"{found}, line {number}", names, int(shape[0] * shape[-1])) for number, line in lines)
        record.boxes = list(dict.fromkeys(boxes))
        listing.notes["boxes dropped: repeated rows"] += len(lines) - len(record.boxes)
    return listing


def _label_files(images: Path, tree: Tree) -> dict[str, str]:
    """By stem: the label files beside the images, or in the `labels` twin of their nearest `images` folder."""
    top = next((p for p in (images, *images.parents) if p.name.lower() in ("images", "jpegimages")), images)
    twin = tree.child(top.parent, "labels") if top != images or top.name.lower().endswith("images") else None
    places = [images, *([twin / images.relative_to(top)] if twin else []), images / "labels"]
    found = {without_suffix(name): f"{place}/{name}" for place in places for name in tree.names(place, (".txt",))}
    return {fold(stem): path for stem, path in found.items()} | found


def _box(line: str, where: str, names: dict[float, str], keypoint_values: int) -> Box:
    fields = line.split()
    if "," in line or ";" in line or "#" in line:
        fields = re.split(r"[,;]?\s+|;", line.partition("#")[0].strip(",; \t"))
        fields = fields[0].split(",") if len(fields) == 1 else fields
    label, *values = numbers(fields, where)
    if label not in names:
        raise UserError(f"{where}: there is no class {label:g} among the {len(names)} names.")
    if len(values) in (4, 5, 4 + keypoint_values, 5 + keypoint_values):  # with or without a trailing confidence
        x, y, width, height = values = values[:4]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) >= 6 and not keypoint_values:
        values = values[: len(values) // 2 * 2]
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        raise UserError(
            f"{where}: {len(values) + 1} values are neither a box, a polygon nor a pose of this `kpt_shape`."
        )
    if min(values) < -SLACK or max(values) > 1 + SLACK:
        raise UserError(
            f"{where}: {max(values, key=abs):g} is not a share of the image. YOLO's values run from 0 to 1, "
            "and pose labels need `kpt_shape` in the dataset's YAML."
        )
    return Box(*corners, names[label])

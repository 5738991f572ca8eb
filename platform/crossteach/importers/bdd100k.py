"""BDD100K: the 2018 and 2020 detection labels, and the tracking labels."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from crossteach_trainers.errors import UserError, suggest

from ..reading import mentions, read_json
from .locate import Locator
from .records import Box, Listing, Record, Splits, is_true, numbers
from .spec import DataSpec
from .tree import WHOLE, Tree, split_in

RENAMED_IN_2020 = {"person": "pedestrian", "bike": "bicycle", "motor": "motorcycle"}
RELEASES = ("det_20", "bdd100k_labels_images", "100k", "box_track_20")  # if several are there, the first is read


def is_label_file(file: Path) -> bool:
    return mentions(file, "box2d", "timeofday", "videoName") and not mentions(file, "file_name")


def _label_files(folder: Path, tree: Tree) -> list[Path]:
    labels = tree.child(tree.child(folder, "bdd100k") or folder, "labels")
    names = tree.walk(labels, (".json",)) if labels else []
    names = next((own for release in RELEASES if (own := [name for name in names if name.startswith(release)])), names)
    return [labels / name for name in names] if labels else []


def recognises(folder: Path, tree: Tree) -> bool:
    return any(map(is_label_file, _label_files(folder, tree)[:5]))


def splits(path: Path, spec: DataSpec, tree: Tree) -> Splits:
    files = _label_files(path, tree) if path.is_dir() else [path]
    groups = defaultdict(list)
    for file in files:
        groups[split_in(file.stem) or split_in(file.parent.name) or WHOLE].append(file)
    return {split: partial(_read, found, split, spec.time_of_day, tree) for split, found in groups.items()}


def _shrink(item: dict[str, Any]) -> Any:
    if "category" not in item:
        return item
    if not isinstance(box := item.get("box2d"), dict):
        return None  # a lane or a drivable area
    crowd = isinstance(attributes := item.get("attributes"), dict) and is_true(attributes.get("crowd"))
    return str(item["category"]), crowd, [box.get(corner) for corner in ("x1", "y1", "x2", "y2")]


def _frames(file: Path) -> list[dict[str, Any]]:
    content = read_json(file, _shrink)
    if isinstance(content, dict) and "name" in content:  # one image's file, from 2018
        labels = [label for frame in content.get("frames") or [] for label in frame.get("objects") or []]
        content = [{**content, "labels": labels or content.get("labels")}]
    frames = content.get("frames") if isinstance(content, dict) else content
    if not isinstance(frames, list) or not all(isinstance(frame, dict) and "name" in frame for frame in frames):
        raise UserError(f"{file} is not a BDD100K label file: it is not a list of frames with a `name`.")
    return frames


def _read(files: list[Path], split: str, time_of_day: str | None, tree: Tree, labelled: bool) -> Listing:
    listing, listed, times = Listing([]), [], set()
    for file in files:
        tree.watch(file)
        for frame in _frames(file):
            times.add(time := str((frame.get("attributes") or {}).get("timeofday")))
            if time_of_day not in (None, time):
                listing.notes[f"images left out: not {time_of_day}"] += 1
                continue
            record = Record("", str(frame["name"]), origin=str(file))
            for label in (frame.get("labels") or []) if labelled else []:
                if not isinstance(label, tuple):
                    listing.notes["labels left out: they have no box"] += 1
                    continue
                x1, y1, x2, y2 = numbers(label[2], f"{file}, a box of {record.name}")
                record.boxes.append(Box(x1, y1, x2, y2, RENAMED_IN_2020.get(label[0], label[0]), label[1]))
            listing.records.append(record)
            listed.append(f"{frame.get('videoName') or '.'}/{record.name}")
    if time_of_day is not None and time_of_day not in times:
        raise UserError(f"No image of {files[0]} has the time of day {time_of_day!r}.{suggest(time_of_day, times)}")
    base = next((above.parent for above in files[0].parents[:3] if above.name.lower() == "labels"), files[0].parent)
    roots = [base / place / split for place in ("images/100k", "images/track", "100k", "images")]
    for record, found in zip(listing.records, Locator(tree, roots, base, files[0]).find(listed), strict=True):
        record.path = found
    return listing

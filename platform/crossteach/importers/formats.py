"""Recognising a dataset's format, and choosing among its splits."""

from collections.abc import Collection
from pathlib import Path
from types import ModuleType
from typing import Literal

from crossteach_trainers.errors import UserError, suggest

from . import bdd100k, cityscapes, coco, images, kitti, voc, yolo
from .records import Listing, Splits
from .spec import DataSpec
from .tree import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Tree, split_in

# Each has `splits(path, spec, tree)`, and those with labels have `recognises(folder, tree)`.
LABELLED: dict[str, ModuleType] = {
    "coco": coco,
    "yolo": yolo,
    "voc": voc,
    "kitti": kitti,
    "bdd100k": bdd100k,
    "cityscapes": cityscapes,
}

# What the images are for. `own-val` is the validation split of a dataset that was given for training.
Role = Literal["everything", "train", "val", "own-val"]


def recognise(path: Path, tree: Tree) -> str:
    if path.is_dir():
        found = [name for name, importer in LABELLED.items() if importer.recognises(path, tree)]
        if len(found) > 1:
            raise UserError(
                f"{path} could be {' or '.join(found)}. Say which: with --format {found[0]}, "
                f"or in `train` with a key such as source.format={found[0]}."
            )
        return found[0] if found else "images"
    suffix = path.suffix.lower()
    if suffix == ".json":
        return "bdd100k" if bdd100k.is_label_file(path) else "coco"
    if suffix in (".yaml", ".yml"):
        return "yolo"
    if suffix in IMAGE_SUFFIXES + VIDEO_SUFFIXES:
        return "images"
    raise UserError(
        f"{path} is not a dataset. Give a dataset's folder, a COCO or BDD100K .json, a YOLO .yaml, or a video."
    )


def choose_splits(available: Collection[str], spec: DataSpec, role: Role) -> list[str]:
    names = ", ".join(available)
    if role == "own-val":
        taken = choose_splits(available, spec, "train")
        return ["val"] if "val" in available and "val" not in taken else []
    if spec.split is not None:
        wanted = [part.strip() for part in spec.split.split("+")]
        chosen = [name if name in available or not name.isalpha() else split_in(name) or name for name in wanted]
        for name in chosen:
            if name not in available:
                raise UserError(f"{spec.path} has no split {name!r}. It has: {names}.{suggest(name, available)}")
        return list(dict.fromkeys(chosen))
    if role == "everything" or len(available) == 1:
        return list(available)
    for name in ("train",) if role == "train" else ("val", "test"):
        if name in available:
            return [name]
    raise UserError(
        f"{spec.path} has the splits {names}, and none is plainly the one for "
        f"{'training' if role == 'train' else 'scoring'}. Name one: with --split, or in `train` with a key such as "
        f"source.split={next(iter(available))}."
    )


def read_listings(spec: DataSpec, role: Role, labelled: bool, tree: Tree) -> tuple[str, dict[str, Listing]]:
    """The dataset's format, and the splits that the role needs, each in the order of its files' paths."""
    path = Path(spec.path)
    tree.watch(path)
    name = spec.format or recognise(path, Tree())  # it looks further afield than what the shards depend on
    for option, owner in (("fog", "cityscapes"), ("time_of_day", "bdd100k")):
        if getattr(spec, option) is not None and name != owner:
            raise UserError(f"`{option}` is for {owner} datasets, and {path} is read as {name}.")
    splits: Splits = LABELLED.get(name, images).splits(path, spec, tree)
    if not splits:
        raise UserError(f"{path} has no {name} label files.")
    listings = {split: splits[split](labelled) for split in choose_splits(splits, spec, role)}
    for listing in listings.values():
        listing.records.sort(key=lambda record: record.path)
    if role != "own-val" and not any(listing.records for listing in listings.values()):
        raise UserError(f"{path} has no images.")
    return name, {split: listing for split, listing in listings.items() if listing.records}

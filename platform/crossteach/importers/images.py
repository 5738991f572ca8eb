"""A folder of bare images and videos, or one of them."""

from functools import partial
from pathlib import Path

from .records import Listing, Record, Splits
from .spec import DataSpec
from .tree import IMAGE_SUFFIXES, VIDEO_SUFFIXES, WHOLE, Tree, by_split_folder


def splits(path: Path, spec: DataSpec, tree: Tree) -> Splits:
    if not path.is_dir():
        return {WHOLE: partial(_read, path.parent, [path.name])}
    return {
        split: partial(_read, path, names)
        for split, names in by_split_folder(tree.walk(path, IMAGE_SUFFIXES + VIDEO_SUFFIXES)).items()
    }


def _read(folder: Path, names: list[str], labelled: bool) -> Listing:
    return Listing([Record(f"{folder}/{name}", name) for name in names])

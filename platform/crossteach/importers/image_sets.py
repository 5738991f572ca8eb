"""The `ImageSets` lists that VOC and KITTI define their splits with."""

from pathlib import Path

from ..reading import read_lines
from .tree import IMAGE_SUFFIXES, Tree, split_in, without_suffix


def listed_splits(root: Path, names: list[str], tree: Tree) -> dict[str, list[str]] | None:
    """The images `names` by split, or None if `root` has no lists. A listed image that is missing keeps its name."""
    folder = tree.child(root, "ImageSets")
    if folder is None:
        return None
    files = {file.stem.lower(): file for file in tree.files(tree.child(folder, "Main") or folder, ".txt")}
    # The other lists are one class's each, or unions of these.
    lists = {split: file for stem, file in files.items() if stem.isalpha() and (split := split_in(stem))}
    if "train" not in lists and "trainval" in files:
        lists["train"] = files["trainval"]
    if not lists:
        return None
    by_stem = {without_suffix(name.rpartition("/")[2]): name for name in names}
    by_stem |= {without_suffix(name.partition("/")[2]): name for name in names}
    splits = {}
    for split, file in lists.items():
        tree.watch(file)
        entries = [line.replace("\\", "/") for _, line in read_lines(file)]
        stems = [without_suffix(e.rpartition("/")[2]) if e.lower().endswith(IMAGE_SUFFIXES) else e for e in entries]
        splits[split] = list(dict.fromkeys(by_stem.get(stem, stem) for stem in stems))
    if rest := sorted(set(names).difference(*splits.values())):
        splits["unlisted"] = rest
    return {split: found for split, found in splits.items() if found}

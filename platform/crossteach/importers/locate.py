"""Finding the images that a label file lists, after the dataset has moved between folders and systems."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from crossteach_trainers.errors import UserError
from crossteach_trainers.names import fold

from .tree import IMAGE_SUFFIXES, Tree, split_in, without_suffix


def tails(listed: str) -> list[str]:
    """A path as listed, then with more and more of its start cut off, down to nothing."""
    parts = listed.replace("\\", "/").split("/")
    return [listed.replace("\\", "/"), *("/".join(filter(None, parts[i:])) for i in range(1, len(parts) + 1))]


class Locator:
    def __init__(self, tree: Tree, roots: Sequence[Path], base: Path, origin: Path) -> None:
        """Paths are tried under each of `roots`, and at last anywhere below `base`. `origin` lists them."""
        self.tree, self.roots, self.base, self.origin = tree, roots, base, origin
        self._contents: dict[Path, tuple[dict[str, str], dict[str, str]]] = {}

    def find(self, listed: Sequence[str]) -> list[str]:
        """A path for each name. One that is not found gets the place where it should be."""
        names = [name.strip().replace("\\", "/").rpartition("/") for name in listed]
        groups = defaultdict(list)
        for folder, _, file in names:
            groups[folder].append(file)
        # Files listed in one folder are taken from one folder, so a missing one is never swapped for a namesake.
        homes = {folder: self._home(folder, files) for folder, files in groups.items()}
        return [f"{homes[folder]}/{self._match(homes[folder], file) or file}" for folder, _, file in names]

    def _match(self, folder: Path, file: str) -> str | None:
        if folder not in self._contents:
            names = self.tree.names(folder)
            stems = _unique((fold(without_suffix(n)), n) for n in names if n.lower().endswith(IMAGE_SUFFIXES))
            self._contents[folder] = _unique((fold(name), name) for name in names) | {n: n for n in names}, stems
        by_name, by_stem = self._contents[folder]
        return by_name.get(file) or by_name.get(fold(file)) or by_stem.get(fold(without_suffix(file)))

    def _holding_most(self, folders: Iterable[Path], files: list[str]) -> list[Path]:
        counts = {folder: sum(self._match(folder, file) is not None for file in files) for folder in folders}
        most = max(counts.values(), default=0)
        return [folder for folder, count in counts.items() if count == most > 0]

    def _home(self, listed: str, files: list[str]) -> Path:
        for tail in tails(listed):
            if found := self._holding_most((root / tail for root in self.roots), files):
                return found[0]
        split = split_in(listed.rpartition("/")[2]) or split_in(self.origin.stem) or split_in(self.origin.parent.name)
        below = (f for f in self.tree.descend(self.base) if not split or split_in(f.name) in (None, split))
        found = self._holding_most(below, files)
        if len(found) > 1:
            raise UserError(
                f"{self.origin} lists {files[0]}, and both {found[0]} and {found[1]} have such a file. "
                "Put the folder's name in the listed paths."
            )
        return found[0] if found else self.base / listed


def _unique(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A key that two values share maps to nothing."""
    found: dict[str, str] = {}
    for key, value in pairs:
        found[key] = "" if key in found else value
    return found

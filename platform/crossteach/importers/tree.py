"""Looking through a user's folders, remembering what was seen so that a change can be noticed."""

import hashlib
import os
import re
import stat
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from crossteach_trainers.errors import UserError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pnm", ".avif", ".heic", ".heif"),  # the last two, to be refused by name and not passed over
)
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv", ".flv")
PREDICTED = ".crossteach-predict"  # marks a folder that `predict` wrote
CONTACT_SHEET = "contact-sheet.jpg"
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", CONTACT_SHEET)
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
WHOLE = "all"  # the name of the one split of a dataset that has none


def _matters(name: str) -> bool:
    return name[0] != "." and name not in _CLUTTER


def stamp(path: str) -> tuple[int, ...]:
    """A file's size and times, or a sum of the names in a folder. Empty if it is missing."""
    try:
        status = os.stat(path)  # noqa: PTH116 - this runs for every file of a dataset, on every run
        if stat.S_ISDIR(status.st_mode):
            names = sorted(filter(_matters, os.listdir(path)))  # noqa: PTH208
            return 0, zlib.crc32(os.fsencode("/".join(names)))
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def existing(path: Path) -> Path | None:
    """The path if it exists, or else what Windows would take it for, with its case ignored."""
    if os.path.exists(path):  # noqa: PTH110 - a path that cannot be looked at is one that does not exist
        return path
    above = existing(path.parent) if path.parent != path else None
    if above is None or not above.is_dir() or not os.access(above, os.R_OK):
        return None
    return next((found for found in above.iterdir() if found.name.lower() == path.name.lower()), None)


def signature(stamps: Iterable[tuple[int, ...]]) -> str:
    return hashlib.sha256(repr(list(stamps)).encode()).hexdigest()


class Tree:
    def __init__(self) -> None:
        self.stamps: dict[str, tuple[int, ...]] = {}
        self._listings: dict[Path, tuple[list[str], list[str]]] = {}

    def watch(self, path: Path | str) -> int:
        """Note a file before reading it. Returns its size."""
        if (key := str(path)) not in self.stamps:
            self.stamps[key] = stamp(key)
        return self.stamps[key][0] if self.stamps[key] else 0

    def _list(self, folder: Path) -> tuple[list[str], list[str]]:
        if folder not in self._listings:
            self.watch(folder)
            try:
                with os.scandir(folder) as entries:
                    kinds = sorted((e.name, e.is_dir()) for e in entries if _matters(e.name))
            except PermissionError as error:
                raise UserError(f"{folder} cannot be read: {error.strerror}.") from error
            except (OSError, ValueError):
                kinds = []
            self._listings[folder] = [n for n, is_dir in kinds if not is_dir], [n for n, is_dir in kinds if is_dir]
        return self._listings[folder]

    def names(self, folder: Path, suffixes: tuple[str, ...] = ("",)) -> list[str]:
        """The files directly in a folder."""
        return [name for name in self._list(folder)[0] if name.lower().endswith(suffixes)]

    def files(self, folder: Path, *suffixes: str) -> list[Path]:
        return [folder / name for name in self.names(folder, suffixes)]

    def folders(self, folder: Path) -> list[Path]:
        """But for `predict`'s own output, which counts only when it is named."""
        return [folder / name for name in self._list(folder)[1] if not os.path.exists(folder / name / PREDICTED)]  # noqa: PTH110

    def child(self, folder: Path, *names: str) -> Path | None:
        """The first of these subfolders that exists, in any case."""
        found = {path.name.lower(): path for path in self.folders(folder)}
        return next((found[name.lower()] for name in names if name.lower() in found), None)

    def near(self, folder: Path) -> list[Path]:
        """A folder, its children and its grandchildren."""
        children = self.folders(folder)
        return [folder, *children, *(below for child in children for below in self.folders(child))]

    def descend(self, folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
        """A folder and all below it. Links are followed, but not round a loop."""
        if (real := folder.resolve()) not in above:
            yield folder
            for child in self.folders(folder):
                yield from self.descend(child, (*above, real))

    def walk(self, folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[str]:
        """The files at any depth, as paths relative to `folder`."""
        found = []
        for below in self.descend(folder):
            prefix = "" if below == folder else f"{below.relative_to(folder).as_posix()}/"
            found += [prefix + name for name in self.names(below, suffixes)]
        return found


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] or name


def split_in(name: str) -> str | None:
    """The split that a file's or folder's name mentions, as in `instances_val2017`."""
    return next((_SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower())[::-1] if word in _SPLIT_WORDS), None)


def by_split_folder(names: list[str]) -> dict[str, list[str]]:
    """Relative paths by the split whose folder holds them. They are one split unless every path has such a folder."""
    splits: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        folders = name.lower().split("/")[:-1]
        words = (word for part in folders if (word := _SPLIT_WORDS.get(part.rstrip("0123456789"))))
        if (split := next(words, None)) is None:
            return {WHOLE: names}
        splits[split].append(name)
    return dict(splits) or {WHOLE: []}

"""Writing files so that a reader sees all of one or nothing, and telling their versions apart."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import UserError
from .remote import Location, Remote


def cache_folder() -> Path:
    """Shards and burn-ins. All of it can be made again."""
    import platformdirs  # a bare GPU machine does without it

    home = os.environ.get("CROSSTEACH_HOME")
    return Path(home).expanduser().absolute() / "cache" if home else platformdirs.user_cache_path("crossteach")


@contextmanager
def atomic(path: Location) -> Iterator[Path]:
    """Yield a scratch file that takes the place of `path` once it is whole and on disk."""
    if isinstance(path, Remote):
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, path.name))
            path.upload(scratch)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def on_disk(path: Location) -> Iterator[Path]:
    """The file itself or, for as long as the block lasts, a copy on this machine."""
    if isinstance(path, Remote):
        with tempfile.TemporaryDirectory() as folder:
            path.download(copy := Path(folder, path.name))
            yield copy
    else:
        yield path


def copy_file(original: Location, path: Location) -> None:
    with on_disk(original) as file, atomic(path) as scratch:
        shutil.copyfile(file, scratch)


def write_text(path: Location, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, "utf-8", "replace", newline="")


def write_json(path: Location, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent) + "\n")


def fingerprint(*parts: Any) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def described(file: Path) -> str:
    """Its name and hash, for the record of where weights came from."""
    with file.open("rb") as content:
        return f"{file.name} (SHA-256 {hashlib.file_digest(content, 'sha256').hexdigest()[:16]})"


def check_format(path: Location, found: int, newest: int) -> None:
    if found > newest:
        raise UserError(
            f"{path} has format version {found}, and this release reads up to {newest}. Upgrade crossteach."
        )

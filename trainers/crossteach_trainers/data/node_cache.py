"""This machine's copies of shards that are on S3. All its workers share them."""

import os
import time
from pathlib import Path

from filelock import FileLock

from ..errors import UserError
from ..files import atomic, cache_folder
from ..remote import Remote

LIMIT_VARIABLE, DEFAULT_GB = "CROSSTEACH_SHARD_CACHE_GB", 50


def limit_bytes() -> float:
    try:
        return float(os.environ.get(LIMIT_VARIABLE) or DEFAULT_GB) * 1e9
    except ValueError as error:
        raise UserError(f"{LIMIT_VARIABLE} must be a number of gigabytes.") from error


def check_fits(size: int, what: str) -> None:
    if size > limit_bytes():
        raise UserError(
            f"{what} take {size / 1e9:.3g} GB, and a node caches {limit_bytes() / 1e9:.3g}. Raise {LIMIT_VARIABLE}."
        )


def lock() -> FileLock:
    """Hold it until the copies are open. An open file outlasts its removal."""
    return FileLock(cache_folder() / "remote-shards.lock")


def fetch(files: list[Remote]) -> list[Path]:
    """Local copies, for which the least recently used others make room. A shard's name is its content's hash."""
    folder = cache_folder() / "remote-shards"
    copies = [folder / file.name for file in files]
    if missing := {copy: file for copy, file in zip(copies, files, strict=True) if not copy.exists()}:
        needed = sum(missing[copy].size() if copy in missing else copy.stat().st_size for copy in copies)
        check_fits(needed, f"The shards in {files[0].parent}")
        for other in sorted(set(folder.glob("*")) - set(copies), key=lambda other: -other.stat().st_mtime_ns):
            if (needed := needed + other.stat().st_size) > limit_bytes():
                other.unlink()
        for copy, file in missing.items():
            with atomic(copy) as scratch:
                file.download(scratch)
    for copy in copies:
        os.utime(copy, ns=(time.time_ns(),) * 2)
    return copies

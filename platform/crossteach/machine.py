"""This machine: its cores, and the folders where crossteach keeps things between runs."""

import atexit
import gc
import os
from pathlib import Path

import platformdirs

from crossteach_trainers.remote import Location, is_remote, locate


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def collect_garbage_rarely() -> None:
    """For a process of our own. Python would scan all of torch many times as it is imported, and at the exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def absolute(path: str | Path, base: Path | None = None) -> Path:
    """With `~` expanded, and relative to `base` or the working directory. Links keep their names."""
    return Path(os.path.normpath((base or Path.cwd()) / Path(path).expanduser()))


def located(place: str | Path) -> Location:
    """An S3 address, or an absolute path."""
    return locate(place) if is_remote(place) else absolute(place)


def data_folder() -> Path:
    """The embedded MLflow store."""
    home = os.environ.get("CROSSTEACH_HOME")
    return absolute(home) if home else platformdirs.user_data_path("crossteach")

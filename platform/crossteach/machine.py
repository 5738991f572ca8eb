"""This machine: its cores, and the folders where crossteach keeps things between runs."""

import os
from pathlib import Path

import platformdirs


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def absolute(path: str | Path, base: Path | None = None) -> Path:
    """With `~` expanded, and relative to `base` or the working directory. Links keep their names."""
    return Path(os.path.normpath((base or Path.cwd()) / Path(path).expanduser()))


def cache_folder() -> Path:
    """Shards and burn-ins. All of it can be made again."""
    home = os.environ.get("CROSSTEACH_HOME")
    return absolute(home) / "cache" if home else platformdirs.user_cache_path("crossteach")


def data_folder() -> Path:
    """The embedded MLflow store."""
    home = os.environ.get("CROSSTEACH_HOME")
    return absolute(home) if home else platformdirs.user_data_path("crossteach")

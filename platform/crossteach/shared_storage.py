"""When a run's folder is on S3, its shards and its cache go there too, since nodes may share no disk."""

import os
from dataclasses import replace
from pathlib import Path

from crossteach_trainers.data import node_cache
from crossteach_trainers.data.dataset import DataRef
from crossteach_trainers.data.shards import MANIFEST, Manifest
from crossteach_trainers.engine.job import Job
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import fingerprint
from crossteach_trainers.remote import Remote, is_remote, locate

from .console import progress_bar
from .settings import DATASETS

STORAGE_VARIABLE = "CROSSTEACH_STORAGE"


def shared(job: Job) -> Job:
    out = locate(job.out)
    if not isinstance(out, Remote):
        return job
    root = locate(os.environ.get(STORAGE_VARIABLE) or Remote(out.key.partition("/")[0]) / "crossteach-cache")
    if not isinstance(root, Remote):
        raise UserError(f"{STORAGE_VARIABLE} must be an s3:// address.")
    refs = {name: _uploaded(ref, root / "shards") for name in DATASETS if (ref := getattr(job, name)) is not None}
    return replace(job, cache=str(root / "burn-in"), **refs)  # type: ignore[arg-type]


def _uploaded(ref: DataRef, root: Remote) -> DataRef:
    if is_remote(ref.folder):
        return ref
    manifest = Manifest.read(Path(ref.folder))
    files = [Path(ref.folder, name) for split in ref.splits for name in manifest.splits[split].files]
    node_cache.check_fits(sum(file.stat().st_size for file in files), f"The shards in {ref.folder}")
    folder = root / fingerprint(manifest.classes, [(name, split.hash) for name, split in manifest.splits.items()])
    if not (folder / MANIFEST).exists():
        upload_shards(Path(ref.folder), folder)
    return replace(ref, folder=str(folder))


def upload_shards(shards: Path, folder: Remote) -> None:
    """The manifest goes last, so that shards are whole or absent."""
    manifest, there = Manifest.read(shards), {file.name for file in folder.glob("*.arrow")}
    names = [name for split in manifest.splits.values() for name in split.files]
    with progress_bar(f"Uploading to {folder}", len(names)) as advance:
        for name in names:
            if name not in there or (folder / name).size() != (shards / name).stat().st_size:
                (folder / name).upload(shards / name)
            advance(1)
    manifest.write(folder)

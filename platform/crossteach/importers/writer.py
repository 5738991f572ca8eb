"""The one shard writer: whole or not at all, and only when the inputs have changed."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock

from crossteach_trainers.data.shards import ANY_CLASS, MANIFEST, Manifest, Row, Split, write_split
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import fingerprint, write_json
from crossteach_trainers.remote import Location

from ..console import progress_bar
from .classes import check_map, class_labels
from .formats import Role, read_listings
from .records import Listing
from .rows import RowReader
from .spec import DataSpec
from .tree import CONTACT_SHEET, Tree, signature, stamp

REVISION = 1  # raise it when the same files would give other shards, so that cached ones are rebuilt
INPUTS = "inputs.json"
_SHARD = re.compile(r"[0-9a-f]{20}-\d{5}\.arrow")


@dataclass(frozen=True)
class Import:
    """All that decides what the shards hold, but for the files themselves."""

    spec: DataSpec
    role: Role = "everything"
    labelled: bool = True
    max_size: int | None = None

    @property
    def key(self) -> str:
        return fingerprint(REVISION, asdict(self))


def holds_shards(folder: Location) -> bool:
    return (folder / MANIFEST).is_file() and b'"crossteach_shards"' in (folder / MANIFEST).read_bytes()[:100]


def write_shards(job: Import, out: Path) -> Manifest:
    out.mkdir(parents=True, exist_ok=True)
    ours = {INPUTS, CONTACT_SHEET, MANIFEST if holds_shards(out) else INPUTS}
    if others := [
        p.name for p in out.iterdir() if p.name[0] != "." and p.name not in ours and not _SHARD.fullmatch(p.name)
    ]:
        raise UserError(f"{out} holds other files, such as {others[0]}. Shards need a folder of their own.")
    with FileLock(out / ".lock"):
        if (manifest := _unchanged(job, out)) is not None:
            return manifest
        staging, tree = out / ".staging", Tree()
        shutil.rmtree(staging, ignore_errors=True)
        try:
            manifest = _import(job, tree, staging)
            (out / INPUTS).unlink(missing_ok=True)
            # Files are named by content, so the old manifest stays true until the new one replaces it.
            splits = {name: _publish(split, staging, out) for name, split in manifest.splits.items()}
            manifest = replace(manifest, splits=splits)
            manifest.write(out)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        files = {file for split in splits.values() for file in split.files}
        for stale in (path for path in out.iterdir() if _SHARD.fullmatch(path.name) and path.name not in files):
            stale.unlink()
        for file in (*files, MANIFEST):
            tree.stamps[str(out / file)] = stamp(str(out / file))
        tree.stamps.pop(str(out), None)  # shards may lie inside the dataset's folder
        inputs = {"key": job.key, "signature": signature(tree.stamps.values()), "paths": list(tree.stamps)}
        write_json(out / INPUTS, inputs, None)
        return manifest


def _unchanged(job: Import, out: Path) -> Manifest | None:
    try:
        inputs = json.loads((out / INPUTS).read_bytes())
        same = inputs["key"] == job.key and inputs["signature"] == signature(map(stamp, inputs["paths"]))
        return Manifest.read(out) if same else None
    except (OSError, ValueError, KeyError):
        return None


def _publish(split: Split, staging: Path, out: Path) -> Split:
    names = [f"{split.hash}-{number:05}.arrow" for number in range(len(split.files))]
    for file, name in zip(split.files, names, strict=True):
        (staging / file).replace(out / name)
    return replace(split, files=names)


def _import(job: Import, tree: Tree, staging: Path) -> Manifest:
    format_name, listings = read_listings(job.spec, job.role, job.labelled, tree)
    names = {name for listing in listings.values() for name in _class_names(listing, job.spec)}
    check_map(job.spec.classes, names, job.spec.path)
    classes, labels = class_labels(names, job.spec.classes)
    reader = RowReader(job.spec, tree, labels, job.max_size)
    splits, counts = {}, {}
    total = sum(len(listing.records) for listing in listings.values())
    with progress_bar(f"Reading {Path(job.spec.path).name}", total) as advance:
        for number, (name, listing) in enumerate(listings.items()):
            reader.notes += listing.notes
            counts[name] = Counter[int]()
            splits[name] = write_split(
                staging, str(number), _counting(reader.rows(listing.records, advance), counts[name])
            )
    reader.refuse_broken()
    if total and not any(split.images for split in splits.values()):
        raise UserError(f"Every image of {job.spec.path} is broken. The first: {reader.broken[0]}")
    summary = {
        "format": format_name,
        "boxes": {
            split: {name: found[i] for i, name in enumerate(classes) if found[i]} for split, found in counts.items()
        },
        "ignored": {split: found[ANY_CLASS] for split, found in counts.items()},
        "notes": dict(sorted(reader.notes.items())),
        "skipped": reader.broken,
    }
    return Manifest(
        list(classes), {name: split for name, split in splits.items() if split.images}, job.labelled, summary
    )


def _class_names(listing: Listing, spec: DataSpec) -> set[str]:
    boxes = [box for record in listing.records if not record.relative for box in record.boxes]
    if boxes and all(box.x2 <= 1.01 and box.y2 <= 1.01 for box in boxes):
        raise UserError(
            f"Every box of {spec.path} lies within the first pixel. This format's boxes are in pixels, not shares."
        )
    names = {box.name for record in listing.records for box in record.boxes if box.name is not None} | {
        *listing.classes
    }
    if not all(name.strip() for name in names):
        raise UserError(f"{spec.path} has a class with a blank name.")
    return names


def _counting(rows: Iterable[Row], counts: Counter[int]) -> Iterator[Row]:
    """Count boxes by label as the rows pass, with every ignored region under ANY_CLASS."""
    for row in rows:
        counts.update(
            ANY_CLASS if ignored else label
            for label, ignored in zip(row.labels.tolist(), row.ignored.tolist(), strict=True)
        )
        yield row

"""`prepare`: a dataset into shards, with an account of what was understood."""

from collections import Counter
from pathlib import Path
from typing import Any

from crossteach_trainers.data.dataset import DataRef, Dataset
from crossteach_trainers.data.shards import ANY_CLASS, MANIFEST, Manifest
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import cache_folder
from crossteach_trainers.remote import Remote, is_remote

from .datasets import leaks
from .drawing import Mark, save_sheet, tile
from .importers.tree import CONTACT_SHEET
from .importers.writer import Import, holds_shards, write_shards
from .machine import located
from .settings import data_spec
from .shared_storage import upload_shards

SHEET_IMAGES, SHEET_COLUMNS = 16, 4


def prepare(data: str | Path, out: str | Path, max_size: int | None = None, **options: Any) -> dict[str, Any]:
    """Write every split of `data` as shards in `out`, and describe them.

    Images larger than `max_size` are stored at that size. `options` are a dataset's keys, such as `format`.
    """
    spec, place = data_spec(data, **options), located(out)
    if is_remote(spec.path) or holds_shards(Path(spec.path)):
        raise UserError(f"{spec.path} holds prepared shards already. Give it to `train` as it is.")
    if max_size is not None and max_size < 32:
        raise UserError(f"--max-size is a number of pixels, at least 32, not {max_size}.")
    job = Import(spec, max_size=max_size)
    folder = place if isinstance(place, Path) else cache_folder() / "shards" / job.key
    manifest = write_shards(job, folder)
    if isinstance(place, Remote):
        if (place / MANIFEST).exists() and not holds_shards(place):
            raise UserError(f"{place} holds another {MANIFEST}. Shards need a folder of their own.")
        upload_shards(folder, place)
    summary, labels = manifest.summary, tuple(range(len(manifest.classes)))
    parts = {name: Dataset(DataRef(str(folder), (name,), labels)) for name in manifest.splits}
    _draw(folder, manifest, parts)
    boxes = sum((Counter(counts) for counts in summary["boxes"].values()), Counter[str]())
    training, validation = (
        {name: part for name, part in parts.items() if ("train" in name) == wanted} for wanted in (True, False)
    )
    return {
        "images": sum(split.images for split in manifest.splits.values()),
        "boxes": {name: boxes[name] for name in manifest.classes if boxes[name]},
        "ignored": sum(summary["ignored"].values()),
        "format": summary["format"],
        "classes": manifest.classes,
        "splits": {
            name: {
                "images": split.images,
                "boxes": summary["boxes"][name],
                "ignored": summary["ignored"][name],
                "hash": split.hash,
            }
            for name, split in manifest.splits.items()
        },
        "notes": summary["notes"],
        "skipped": summary["skipped"],
        "leaks": leaks(training, validation),
        "contact_sheet": str(folder / CONTACT_SHEET),
    }


def _draw(folder: Path, manifest: Manifest, parts: dict[str, Dataset]) -> None:
    """Images from all through each split."""
    tiles = []
    for split, part in list(parts.items())[:SHEET_IMAGES]:
        for index in part.spread(max(1, SHEET_IMAGES // len(parts))):
            row = part[index]
            marks: list[Mark] = []
            for box, label, ignored in zip(row.boxes.tolist(), row.labels.tolist(), row.ignored.tolist(), strict=True):
                name = "" if label == ANY_CLASS else manifest.classes[label]
                marks.append((box, None, f"ignored {name}") if ignored else (box, label, name))
            tiles.append(tile(row, marks, row.name if len(parts) == 1 else f"{split}: {row.name[-40:]}"))
    save_sheet(folder / CONTACT_SHEET, tiles, SHEET_COLUMNS)

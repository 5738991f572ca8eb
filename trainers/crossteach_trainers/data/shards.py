"""The shard format: uncompressed Arrow IPC files of encoded images with boxes, and a manifest."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..errors import UserError
from ..files import atomic, check_format, write_json
from ..remote import Location, Remote
from . import node_cache

FORMAT = 1
MANIFEST = "manifest.json"
ANY_CLASS = -1  # the label of a region that is ignored for every class
SHARD_BYTES = 256 << 20
BATCH_BYTES = 8 << 20

SCHEMA = pa.schema(
    [
        ("name", pa.string()),
        ("image", pa.large_binary()),
        ("digest", pa.binary(16)),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("boxes", pa.list_(pa.float32())),
        ("labels", pa.list_(pa.int32())),
        ("ignored", pa.list_(pa.bool_())),
    ]
)


class Row(NamedTuple):
    """One image. Its size and boxes are the original's, upright, even if `image` is a smaller copy."""

    name: str
    image: bytes
    digest: bytes  # of the original file
    width: int
    height: int
    boxes: NDArray[np.float32] = np.zeros((0, 4), np.float32)  # [N, 4], x1 y1 x2 y2
    labels: NDArray[np.int64] = np.zeros(0, np.int64)  # [N]
    ignored: NDArray[np.bool_] = np.zeros(0, bool)  # [N]


@dataclass(frozen=True)
class Split:
    files: list[str]
    images: int
    hash: str


@dataclass(frozen=True)
class Manifest:
    classes: list[str]
    splits: dict[str, Split]
    labelled: bool
    summary: dict[str, Any] = field(default_factory=dict)  # what the import found, for people

    def write(self, folder: Location) -> None:
        """Written last: a folder without it holds no shards."""
        write_json(folder / MANIFEST, {"crossteach_shards": FORMAT, **asdict(self)})

    @staticmethod
    def read(folder: Location) -> "Manifest":
        try:
            stored = json.loads((folder / MANIFEST).read_bytes())
            check_format(folder, stored.pop("crossteach_shards"), FORMAT)
            return Manifest(**{**stored, "splits": {name: Split(**split) for name, split in stored["splits"].items()}})
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"{folder} does not hold whole shards ({error}). Prepare them again.") from error


def write_split(folder: Path, stem: str, rows: Iterable[Row]) -> Split:
    """Write rows as `<stem>-<number>.arrow`, holding a few megabytes at a time."""
    files: list[str] = []
    content, images = hashlib.sha256(), 0
    remaining = iter(rows)
    for first in remaining:
        files.append(f"{stem}-{len(files):05}.arrow")
        with (
            atomic(folder / files[-1]) as scratch,
            pa.OSFile(str(scratch), "wb") as sink,
            pa.ipc.new_file(sink, SCHEMA) as writer,
        ):
            held: list[Row] = []
            held_bytes = 0
            for row in chain([first], remaining):
                content.update(row.digest + np.array([len(row.image), len(row.labels)], "<i8").tobytes())
                content.update(row.boxes.tobytes() + row.labels.tobytes() + row.ignored.tobytes())
                images += 1
                held.append(row)
                held_bytes += len(row.image)
                if held_bytes >= BATCH_BYTES:
                    writer.write_batch(_record_batch(held))
                    held, held_bytes = [], 0
                    if sink.tell() >= SHARD_BYTES:
                        break
            if held:
                writer.write_batch(_record_batch(held))
    return Split(files, images, content.hexdigest()[:20])


def _record_batch(rows: list[Row]) -> pa.RecordBatch:
    *plain, boxes, labels, ignored = zip(*rows, strict=True)
    offsets = np.cumsum([0, *map(len, labels)], dtype=np.int32)
    lists = [
        pa.ListArray.from_arrays(offsets * 4, np.concatenate(boxes).ravel()),
        pa.ListArray.from_arrays(offsets, np.concatenate(labels).astype(np.int32)),
        pa.ListArray.from_arrays(offsets, np.concatenate(ignored)),
    ]
    return pa.record_batch([*map(list, plain), *lists], schema=SCHEMA)


def read_splits(folder: Location, splits: Iterable[Split]) -> pa.Table:
    """Memory-map the splits as one table."""
    names = [name for split in splits for name in split.files]
    if isinstance(folder, Remote):
        with node_cache.lock():
            return _mapped(folder, node_cache.fetch([folder / name for name in names]))
    return _mapped(folder, [folder / name for name in names])


def _mapped(folder: Location, files: list[Path]) -> pa.Table:
    try:
        tables = [pa.ipc.open_file(pa.memory_map(str(file))).read_all() for file in files]
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(f"The shards in {folder} are damaged ({error}). Prepare them again.") from error
    return pa.concat_tables(tables) if tables else SCHEMA.empty_table()

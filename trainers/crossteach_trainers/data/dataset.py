"""Reading a part of some shards, with labels in the model's class order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..files import fingerprint
from ..remote import locate
from .shards import ANY_CLASS, Manifest, Row, read_splits

DROPPED = -2
HELD_OUT_MOST = 500


@dataclass(frozen=True)
class DataRef:
    """Which images to read, and how."""

    folder: str
    splits: tuple[str, ...]
    # The model's class for each class of the shards, ANY_CLASS or DROPPED. None: the labels are not read.
    labels: tuple[int, ...] | None = None
    part: Literal["all", "held-out", "rest"] = "all"
    held_out_share: float = 0.1

    def unlabelled(self) -> "DataRef":
        return replace(self, labels=None)


class Dataset:
    def __init__(self, ref: DataRef) -> None:
        self.ref = ref
        manifest = Manifest.read(locate(ref.folder))
        self._splits = [manifest.splits[name] for name in ref.splits]
        self.hash = fingerprint([split.hash for split in self._splits], ref.labels, ref.part, ref.held_out_share)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.ref,)  # a loader process maps the files itself

    @cached_property
    def _table(self) -> pa.Table:
        return read_splits(locate(self.ref.folder), self._splits)

    @cached_property
    def _rows(self) -> NDArray[np.int64]:
        if self.ref.part == "all":
            return np.arange(self._table.num_rows)
        # Ranking by content gives the same draw whatever the files' names, and keeps copies together.
        _, rank = np.unique(np.array(self._table["digest"].to_pylist(), "S16"), return_inverse=True)
        held = rank < np.clip(round((rank.max() + 1) * self.ref.held_out_share), 1, HELD_OUT_MOST)
        return np.flatnonzero(held if self.ref.part == "held-out" else ~held)

    def __len__(self) -> int:
        return len(self._rows)

    def column(self, name: str) -> list[Any]:
        """One of `name`, `digest`, `width` or `height`, for every image."""
        values: list[Any] = self._table[name].take(self._rows).to_pylist()
        return values

    def sizes(self) -> NDArray[np.int64]:
        """[images, 2]: width and height."""
        return np.array([self.column("width"), self.column("height")], np.int64).T

    def spread(self, most: int) -> list[int]:
        """The indices of up to so many images, from all through it."""
        return [int(index) for index in np.linspace(0, len(self) - 1, min(most, len(self)))]

    def labels(self, index: int) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.bool_]]:
        """An image's boxes, their classes, and which are ignored regions."""
        if self.ref.labels is None:
            return np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros(0, bool)
        row = int(self._rows[index])
        boxes, stored, ignored = (
            self._table[name][row].values.to_numpy(zero_copy_only=False) for name in ("boxes", "labels", "ignored")
        )
        labels = np.array([*self.ref.labels, ANY_CLASS], np.int64)[stored]
        kept = labels != DROPPED
        return boxes.reshape(-1, 4)[kept], labels[kept], (ignored | (labels == ANY_CLASS))[kept]

    def __getitem__(self, index: int) -> Row:
        row = int(self._rows[index])
        name, image, digest, width, height = (self._table[column][row].as_py() for column in Row._fields[:5])
        return Row(name, image, digest, width, height, *self.labels(index))

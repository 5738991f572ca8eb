"""Records into rows: each image read and decoded once, in parallel, and its boxes checked against it."""

import hashlib
import io
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from PIL import ExifTags

from crossteach_trainers.data.dataset import DROPPED
from crossteach_trainers.data.images import upright_size
from crossteach_trainers.data.shards import ANY_CLASS, Row
from crossteach_trainers.errors import UserError

from ..machine import cores
from ..reading import MB
from .pictures import BrokenImage, check_decodes, checked_image, shrunk
from .records import Box, Record, check_count, tidy
from .spec import DataSpec
from .tree import VIDEO_SUFFIXES, Tree
from .videos import frames

CHUNK_FILES, CHUNK_BYTES = 64, 4 * MB
BROKEN_NAMED = 20
# By EXIF orientation: whether x and y swap, then whether each is mirrored.
_ORIENTATIONS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}


def is_video(record: Record) -> bool:
    return record.path.lower().endswith(VIDEO_SUFFIXES)


def _text(name: str) -> str:
    return name.encode(errors="replace").decode()  # a file's name need not be valid Unicode


@dataclass
class RowReader:
    spec: DataSpec
    tree: Tree
    labels: dict[str, int] = field(default_factory=dict)  # by class name as written: its label, ANY_CLASS or DROPPED
    max_size: int | None = None
    stored: bool = True  # whether the rows are kept. If not, video frames are not compressed.
    notes: Counter[str] = field(default_factory=Counter)
    broken: list[str] = field(default_factory=list)

    def rows(self, records: list[Record], advance: Callable[[int], None]) -> Iterator[Row]:
        """In order. After a broken image that is not to be skipped, the rest are only checked."""
        for videos, group in groupby(records, is_video):
            yield from (self._frames if videos else self._pictures)(list(group), advance)

    def _frames(self, records: list[Record], advance: Callable[[int], None]) -> Iterator[Row]:
        for record in records:
            self.tree.watch(record.path)
            try:
                for number, picture in frames(record.path, self.spec.fps):
                    size, encoded = picture.size, io.BytesIO()
                    picture.thumbnail((self.max_size or max(size),) * 2)
                    picture.save(encoded, "JPEG" if self.stored else "PPM", quality=95)
                    image, name = encoded.getvalue(), f"{_text(record.name)}/frame_{number:06}.jpg"
                    self.notes["frames taken from video"] += 1
                    yield Row(name, image, hashlib.sha256(image).digest()[:16] if self.stored else b"", *size)
            except BrokenImage as error:
                self.broken.append(str(error))
            advance(1)

    def _pictures(self, records: list[Record], advance: Callable[[int], None]) -> Iterator[Row]:
        threads = min(cores(), 16)
        with ThreadPoolExecutor(threads) as pool:
            pending: deque[Future[tuple[list[Row], list[str], Counter[str]]]] = deque()
            chunks = self._chunks(records)
            while True:
                while len(pending) < 2 * threads and (chunk := next(chunks, None)):
                    pending.append(pool.submit(self._read_chunk, chunk))
                if not pending:
                    return
                rows, broken, notes = pending.popleft().result()
                self.broken += broken
                self.notes += notes
                if self.spec.skip_broken or not self.broken:
                    yield from rows
                advance(len(rows) + len(broken))

    def refuse_broken(self) -> None:
        if self.broken and not self.spec.skip_broken:
            more = [f"… and {len(self.broken) - BROKEN_NAMED:,} more."] * (len(self.broken) > BROKEN_NAMED)
            raise UserError(
                "\n  ".join(
                    [f"{self.spec.path} has {len(self.broken):,} broken image(s):", *self.broken[:BROKEN_NAMED], *more]
                )
                + "\nMend them, or leave them out with --skip-broken (in `train`, a key like source.skip_broken=true)."
            )

    def _chunks(self, records: list[Record]) -> Iterator[list[Record]]:
        chunk, size = [], 0
        for record in records:
            check_count(len(record.boxes), f"{record.origin} ({record.name})")
            chunk.append(record)
            size += self.tree.watch(record.path)
            if len(chunk) >= CHUNK_FILES or size >= CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
        yield chunk

    def _read_chunk(self, records: list[Record]) -> tuple[list[Row], list[str], Counter[str]]:
        rows, broken, notes = [], [], Counter[str]()
        for record in records:
            try:
                rows.append(self._read(record, notes))
            except BrokenImage as error:
                broken.append(str(error))
        return rows, broken, notes

    def _read(self, record: Record, notes: Counter[str]) -> Row:
        with checked_image(record.path) as (encoded, image):
            digest, stored, size = hashlib.sha256(encoded).digest()[:16], image.size, upright_size(image)
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            if self.max_size is not None and max(size) > self.max_size:
                encoded = shrunk(image, self.max_size)
                notes[f"images stored at {self.max_size} pixels"] += 1
            else:
                check_decodes(encoded, image)
        boxes = tidy(self._in_pixels(record, size, stored, orientation), *size, notes)
        labels = [ANY_CLASS if box.name is None else self.labels[box.name] for box in boxes]
        kept = [
            (*box[:4], label, box.ignored or label == ANY_CLASS)
            for box, label in zip(boxes, labels, strict=True)
            if label != DROPPED
        ]
        notes["boxes dropped: by the class map"] += len(boxes) - len(kept)
        table = np.array(kept, np.float32).reshape(-1, 6)
        name = _text(record.name)
        return Row(name, encoded, digest, *size, table[:, :4].copy(), table[:, 4].astype(np.int64), table[:, 5] > 0)

    def _in_pixels(
        self, record: Record, size: tuple[int, int], stored: tuple[int, int], orientation: int
    ) -> Iterable[Box]:
        """The boxes on the upright image, of `size`."""
        frame = (1.0, 1.0) if record.relative else record.stated_size or size
        if not record.relative:
            agrees = abs(frame[0] - size[0]) <= 1 and abs(frame[1] - size[1]) <= 1
            if agrees or not record.boxes or self.spec.box_frame == "actual":
                return record.boxes
            if self.spec.box_frame is None:
                turned = ", once turned as its EXIF data says" if stored != size else ""
                raise UserError(
                    f"{record.origin} says that {record.name} is {frame[0]:g}×{frame[1]:g}, "
                    f"but it is {size[0]}×{size[1]}{turned}. "
                    "If the boxes were drawn at the stated size, use --box-frame stated; if on the image as it is, "
                    "--box-frame actual. In `train` that is a key such as source.box_frame=stated."
                )
        swap, mirror_x, mirror_y = _ORIENTATIONS[orientation] if frame == stored != size else (0, 0, 0)
        boxes = []
        for x1, y1, x2, y2, name, ignored in record.boxes:
            xs, ys = (x1 / frame[0], x2 / frame[0]), (y1 / frame[1], y2 / frame[1])
            xs, ys = (ys, xs) if swap else (xs, ys)
            xs, ys = (1 - xs[1], 1 - xs[0]) if mirror_x else xs, (1 - ys[1], 1 - ys[0]) if mirror_y else ys
            boxes.append(Box(xs[0] * size[0], ys[0] * size[1], xs[1] * size[0], ys[1] * size[1], name, ignored))
        return boxes

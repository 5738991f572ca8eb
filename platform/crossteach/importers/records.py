"""What every importer produces, and the rules that every box passes."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crossteach_trainers.errors import UserError

MOST_BOXES = 10_000  # in one image


class Box(NamedTuple):
    """Corners are 0-based pixel edges, or shares of the image in a `relative` record."""

    x1: float
    y1: float
    x2: float
    y2: float
    name: str | None  # None: a region that is ignored for every class
    ignored: bool = False


@dataclass(slots=True)
class Record:
    """One image, as its dataset describes it."""

    path: str
    name: str
    boxes: list[Box] = field(default_factory=list)
    origin: str = ""  # the label file, for messages
    stated_size: tuple[float, float] | None = None
    relative: bool = False


@dataclass
class Listing:
    """One split."""

    records: list[Record]
    classes: list[str] = field(default_factory=list)  # those declared, with or without boxes
    notes: Counter[str] = field(default_factory=Counter)


# A dataset's splits by name. Calling one reads it: with its labels, or without touching them.
Splits = dict[str, Callable[[bool], Listing]]


def numbers(values: Iterable[Any], where: str) -> list[float]:
    """Finite numbers, from numbers or text. A comma in text is a decimal comma."""
    try:
        found = [float(value.replace(",", ".") if isinstance(value, str) else value) for value in values]
        if all(map(math.isfinite, found)):
            return found
    except (TypeError, ValueError, OverflowError):
        pass
    raise UserError(f"{where}: expected numbers, and found {str(values)[:120]}.")


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None if the labels leave the size out, or fill it with 0 or a word. The image has its own."""
    try:
        width, height = numbers([width, height], "")
    except UserError:
        return None
    return (width, height) if width > 0 and height > 0 else None


def is_true(flag: Any) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def check_count(boxes: int, where: str) -> None:
    if boxes > MOST_BOXES:
        raise UserError(f"{where} has {boxes:,} boxes in one image, and the limit is {MOST_BOXES:,}. Tile the image.")


def tidy(boxes: Iterable[Box], width: int, height: int, notes: Counter[str]) -> list[Box]:
    """Pixel boxes put in order, clipped to the image, and rid of empty ones."""
    kept = []
    for x1, y1, x2, y2, name, ignored in boxes:
        if x2 < x1 or y2 < y1:
            notes["boxes with their corners swapped, put in order"] += 1
            x1, y1, x2, y2 = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
        # Rounded, so that one box spelled in two ways is one box.
        left, top = round(max(x1, 0.0), 3), round(max(y1, 0.0), 3)
        right, bottom = round(min(x2, width), 3), round(min(y2, height), 3)
        if right <= left or bottom <= top:
            notes["boxes dropped: no area" if x1 == x2 or y1 == y2 else "boxes dropped: outside their image"] += 1
        else:
            kept.append(Box(left, top, right, bottom, name, ignored))
            if x1 < -0.01 or y1 < -0.01 or x2 > width + 0.01 or y2 > height + 0.01:
                notes["boxes clipped to their image"] += 1
    if repeats := len(kept) - len(set(kept)):  # each format's own tools count them, and scores should agree with theirs
        notes["boxes that repeat another, kept"] += repeats
    return kept

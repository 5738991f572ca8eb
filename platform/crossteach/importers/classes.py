"""Class names: matching them, and the maps that rename, merge and drop them."""

import unicodedata
from collections.abc import Iterable, Sequence

from crossteach_trainers.data.dataset import DROPPED
from crossteach_trainers.data.shards import ANY_CLASS
from crossteach_trainers.errors import UserError, suggest
from crossteach_trainers.names import fold

from .spec import ClassMap

IGNORE = "ignore"  # as a map's value: the class's boxes become ignored regions
OTHERS = "*"  # as a map's key: every class that the map does not name


def canonical(names: Iterable[str]) -> list[str]:
    """Each class once, in an order that does not depend on the files'."""
    spellings: dict[str, str] = {}
    for name in sorted(set(names), reverse=True):
        spellings.setdefault(fold(name), unicodedata.normalize("NFC", name).strip())
    return [spellings[key] for key in sorted(spellings)]


def class_labels(
    names: Iterable[str], class_map: ClassMap, classes: Sequence[str] | None = None
) -> tuple[Sequence[str], dict[str, int]]:
    """The classes that the names map to, and each name's label: an index, ANY_CLASS or DROPPED.

    If `classes` are given, the labels are theirs, and a name that matches none of them is left out.
    """
    rules = {fold(old): new for old, new in class_map.items()}
    labels, renamed = {}, {}
    for name in names:
        rule = fold(name) if fold(name) in rules else OTHERS
        new = rules.get(rule, name)
        if not new or (new == IGNORE and rule in rules):
            labels[name] = ANY_CLASS if new else DROPPED
        else:
            renamed[name] = new
    classes = canonical(renamed.values()) if classes is None else classes
    index = {fold(name): label for label, name in enumerate(classes)}
    return classes, labels | {name: index[fold(new)] for name, new in renamed.items() if fold(new) in index}


def check_map(class_map: ClassMap, names: Iterable[str], where: str) -> None:
    """A key that matches nothing is a typing mistake, and would silently change nothing."""
    known = {fold(name): name for name in names}
    for old in class_map:
        if old != OTHERS and fold(old) not in known:
            raise UserError(f"The class map names {old!r}, which is no class of {where}.{suggest(old, known.values())}")

"""The endings that reach a user as a message and not as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something the user gave is wrong. The message names it and the remedy."""


class TrainingError(Exception):
    """A run that started cannot go on."""


class Stopped(Exception):
    """A run was asked to stop, and has written a checkpoint."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known word, or nothing if none is near."""
    by_fold = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), by_fold, n=1, cutoff=0.5)
    return f" Did you mean {by_fold[nearest[0]]!r}?" if nearest else ""

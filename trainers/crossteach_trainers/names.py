"""Matching the names of classes and files."""

import unicodedata


def fold(name: str) -> str:
    """What two spellings of one name share."""
    return unicodedata.normalize("NFC", name).strip().casefold()

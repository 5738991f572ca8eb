"""The methods, by name. Each is imported only when asked for, so the names cost no import of torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base import Method

METHODS = {
    "ht": "ht:HarmoniousTeacher",
    "vt": "vt:VersatileTeacher",
    "source-only": "supervised:SourceOnly",
    "oracle": "supervised:Oracle",
}


def method_class(name: str) -> type["Method"]:
    module, attribute = METHODS[name].split(":")
    found: type[Method] = getattr(import_module(f".{module}", __name__), attribute)
    return found

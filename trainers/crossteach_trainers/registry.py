"""Methods and detectors by name, or by a user's own `module:Class`."""

from importlib import import_module
from typing import TypeVar

from .errors import UserError, suggest

T = TypeVar("T")


def check_name(kind: str, name: str, known: dict[str, str]) -> None:
    if name not in known and ":" not in name:
        raise UserError(
            f"Unknown {kind} {name!r}. There are: {', '.join(known)}, or module:Class.{suggest(name, known)}"
        )


def load_class(kind: str, name: str, known: dict[str, str], base: type[T]) -> type[T]:
    """`known` maps names to `module:Class` paths. A module is imported only when its class is asked for."""
    check_name(kind, name, known)
    module, _, attribute = known.get(name, name).partition(":")
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(f"The {kind} {name} cannot be imported: {error}.") from error
    if not isinstance(found, type) or not issubclass(found, base):
        raise UserError(f"The {kind} {name} is not a subclass of {base.__module__}.{base.__name__}.")
    return found

"""The methods. Importing this package does not load torch."""

from typing import TYPE_CHECKING

from ..registry import load_class

if TYPE_CHECKING:
    from .base import Method

METHODS = {
    "bridge": f"{__name__}.bridge:Bridge",
    "ht": f"{__name__}.ht:HarmoniousTeacher",
    "vt": f"{__name__}.vt:VersatileTeacher",
    "at": f"{__name__}.at:AdaptiveTeacher",
    "mean-teacher": f"{__name__}.mean_teacher:MeanTeacher",
    "aldi": f"{__name__}.aldi:Aldi",
    "source-only": f"{__name__}.supervised:SourceOnly",
    "oracle": f"{__name__}.supervised:Oracle",
}


def method_class(name: str) -> type["Method"]:
    from .base import Method

    return load_class("method", name, METHODS, Method)  # type: ignore[type-abstract]

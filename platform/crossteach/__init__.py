"""Adapt an object detector to a new domain from unlabelled images.

Each command is a function here. They are imported on first use, so that `--help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crossteach_trainers.errors import TrainingError, UserError

if TYPE_CHECKING:
    from .checking import check
    from .cookbook import recipes
    from .experiment import train
    from .exports.exporting import export
    from .inference import evaluate, predict
    from .preparation import prepare
    from .reports.pages import report
    from .showcase import demo
    from .store import ui
    from .studies.comparing import compare
    from .studies.space import spaces
    from .studies.sweeping import sweep

__all__ = [
    "TrainingError",
    "UserError",
    "check",
    "compare",
    "demo",
    "evaluate",
    "export",
    "predict",
    "prepare",
    "recipes",
    "report",
    "spaces",
    "sweep",
    "train",
    "ui",
]

_HOMES = {
    "check": "checking",
    "compare": "studies.comparing",
    "demo": "showcase",
    "evaluate": "inference",
    "export": "exports.exporting",
    "predict": "inference",
    "prepare": "preparation",
    "recipes": "cookbook",
    "report": "reports.pages",
    "spaces": "studies.space",
    "sweep": "studies.sweeping",
    "train": "experiment",
    "ui": "store",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)

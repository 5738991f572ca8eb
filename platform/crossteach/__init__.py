"""Adapt an object detector to a new domain from unlabelled images.

Each command is a function here. They are imported on first use, so that `--help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crossteach_trainers.errors import TrainingError, UserError

if TYPE_CHECKING:
    from .cookbook import recipes
    from .experiment import train
    from .inference import evaluate, predict
    from .preparation import prepare
    from .showcase import demo
    from .tracking import ui

__all__ = ["TrainingError", "UserError", "demo", "evaluate", "predict", "prepare", "recipes", "train", "ui"]

_HOMES = {
    "demo": "showcase",
    "evaluate": "inference",
    "predict": "inference",
    "prepare": "preparation",
    "recipes": "cookbook",
    "train": "experiment",
    "ui": "tracking",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)

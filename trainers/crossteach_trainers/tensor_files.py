"""Safetensors files with a kind, a format version and a JSON description."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .errors import UserError
from .files import atomic, check_format


class DamagedFile(UserError):
    """The file is not what its name promises."""


def write_tensors(path: Path, kind: str, version: int, tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    # A clone, because safetensors refuses tensors that share memory.
    packed = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with atomic(path) as scratch:
        save_file(packed, scratch, {f"crossteach_{kind}": json.dumps({"format": version, **about})})


def read_tensors(path: Path, kind: str, newest: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()[f"crossteach_{kind}"])
            check_format(path, about["format"], newest)
            return {name: file.get_tensor(name) for name in file.keys()}, about  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedFile(f"{path} is not a whole crossteach {kind} ({error}).") from error

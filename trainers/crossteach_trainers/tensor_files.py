"""Safetensors files with a kind, a format version, a checksum and a JSON description."""

import errno
import json
import os
import zlib
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .errors import UserError
from .files import atomic, check_format, on_disk
from .remote import Location


class DamagedFile(UserError):
    """The file is not what its name promises."""


def _checksum(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def write_tensors(path: Location, kind: str, version: int, tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    # A copy, because safetensors refuses tensors that share memory.
    packed = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).contiguous()
        for name, tensor in tensors.items()
    }
    described = json.dumps({"format": version, **about, "crc32": _checksum(packed)})
    with atomic(path) as scratch:
        scratch.touch()
        usual = scratch.stat().st_mode  # safetensors puts a file in its place that only the owner may read
        try:
            save_file(packed, scratch, {f"crossteach_{kind}": described})
        except SafetensorError as error:  # it gives the system's error as text alone
            full = os.strerror(errno.ENOSPC) in str(error)
            raise OSError(errno.ENOSPC if full else errno.EIO, str(error), str(path)) from error
        scratch.chmod(usual)


def read_tensors(path: Location, kind: str, newest: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with on_disk(path) as local:  # storage that does not answer is not damage
        try:
            with safe_open(local, "pt") as file:
                about = json.loads(file.metadata()[f"crossteach_{kind}"])
                check_format(path, about["format"], newest)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if "crc32" in about and about["crc32"] != _checksum(tensors):
                raise ValueError("its checksum is wrong")
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise DamagedFile(f"{path} is not a whole crossteach {kind} ({error}).") from error
    return tensors, about

"""The command, and the file for Ultralytics."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossteach_trainers.errors import UserError
from crossteach_trainers.files import atomic

from ..machine import absolute
from ..weights import model_file

if TYPE_CHECKING:
    from crossteach_trainers.detectors.store import Model

SUFFIXES = {"onnx": ".onnx", "ultralytics": ".pt"}


def export(model: str | Path, out: str | Path, format: str | None = None, overwrite: bool = False) -> dict[str, Any]:
    """Write `model` to the file `out`, as `onnx` or for `ultralytics`. Unset, the format follows the file's name.

    Returns the `file`, and what a program that uses it needs to know.
    """
    file = absolute(out)
    format = format or next((name for name, suffix in SUFFIXES.items() if suffix == file.suffix), "onnx")
    if format not in SUFFIXES:
        raise UserError(f"Unknown --format {format!r}. There are: {', '.join(SUFFIXES)}.")
    if file.suffix != SUFFIXES[format]:
        raise UserError(f"--out must end in {SUFFIXES[format]} for {format}.")
    if file.exists() and not (overwrite and file.is_file()):
        raise UserError(f"--out: {file} exists. Choose another name, or add --overwrite.")
    with model_file(model) as weights:
        from crossteach_trainers.detectors.store import load_model

        loaded = load_model(weights)
    from .to_onnx import write_onnx

    with atomic(file) as scratch:
        (write_onnx if format == "onnx" else _write_ultralytics)(loaded, scratch)
    spec = loaded.detector.spec
    return {
        "file": str(file),
        "format": format,
        "classes": list(spec.classes),
        "size": spec.size,
        "min_score": loaded.min_score,
    }


def _write_ultralytics(model: "Model", file: Path) -> None:
    detector: Any = model.detector
    spec = detector.spec
    if spec.detector != "yolo" or spec.network is None:
        raise UserError(
            f"Ultralytics loads only its own networks, which are `yolo` with --weights, and this is {spec.detector} on "
            f"{spec.model.weights or spec.model.backbone}. Use --format onnx."
        )
    if spec.turn:
        raise UserError(
            f"This model turns each image {spec.turn}° clockwise, which an Ultralytics file cannot do. Use --format "
            "onnx, or turn the target's images that way yourself and train again."
        )
    from crossteach_trainers.detectors.ultralytics_files import write_checkpoint

    write_checkpoint(file, spec.network, [*detector.body.layers, detector.head], spec.classes, spec.size)

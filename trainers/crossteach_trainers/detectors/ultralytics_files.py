"""Ultralytics, imported harmlessly, and its model files. No other module imports it."""

import copy
import json
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image

from ..errors import UserError
from ..files import described

# Left alone, the import probes the network, enables analytics and pip, writes settings into the
# user's home, takes the process down to one thread, and replaces functions of torch and Pillow.
with tempfile.TemporaryDirectory() as _settings:
    _environment, _kept = dict(os.environ), (torch.save, Image.open, torch.get_num_threads())
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ.update(YOLO_CONFIG_DIR=_settings, ULTRALYTICS_SAFE_LOAD="true")
    from ultralytics import __version__
    from ultralytics.nn.modules import SPPF, Conv
    from ultralytics.nn.tasks import DetectionModel, torch_safe_load, yaml_model_load
    from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES, attempt_download_asset

    os.environ.clear()
    os.environ.update(_environment)
    torch.save, Image.open = _kept[:2]
    torch.set_num_threads(_kept[2])

__all__ = ["SPPF", "Conv", "Weights", "build_model", "read_weights", "write_checkpoint"]


class Weights(NamedTuple):
    network: dict[str, Any]  # the architecture
    trained: Any = None  # the model, unless only an architecture was named
    origin: str | None = None
    size: int | None = None  # of the images that it was trained on


def _unpickle(file: Path) -> dict[str, Any]:
    """Through PyTorch's restricted unpickler."""
    # Ultralytics rewrites some file names, such as those with an apostrophe, and then looks for them online.
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "weights.pt")).symlink_to(file.resolve(strict=True))
        checkpoint: dict[str, Any] = torch_safe_load(link, safe_only=True)[0]
    return checkpoint


def read_weights(weights: str, classes: int = 1) -> Weights:
    """`classes` is for a YAML file, which has no classes of its own."""
    is_yaml = weights.endswith((".yaml", ".yml"))
    file = weights if is_yaml or weights.endswith(".pt") else f"{weights}.pt"
    if not is_yaml and not Path(file).is_file() and file not in GITHUB_ASSETS_NAMES:
        raise UserError(
            f"--weights: {weights} is neither a file nor the name of an Ultralytics model, such as yolo11n."
        )
    try:
        if is_yaml:
            return Weights(_plain(yaml_model_load(file), classes))
        file = file if Path(file).is_file() else attempt_download_asset(Path(torch.hub.get_dir(), "ultralytics", file))
        checkpoint = _unpickle(Path(file))
        trained, size = checkpoint.get("ema") or checkpoint["model"], checkpoint.get("train_args", {}).get("imgsz")
        size = max(size) if isinstance(size, list | tuple) else size
        return Weights(_plain(trained.yaml, trained.model[-1].nc), trained, described(Path(file)), size)
    except Exception as error:  # the download, the unpickler and the YAML reader each raise their own
        raise UserError(f"Could not load --weights {weights}: {str(error).splitlines()[0]}") from error


def _plain(network: dict[str, Any], classes: int) -> dict[str, Any]:
    return {**json.loads(json.dumps({key: part for key, part in network.items() if key != "yaml_file"})), "nc": classes}


def build_model(network: dict[str, Any], trained: Any = None) -> Any:
    try:
        model = DetectionModel(copy.deepcopy(network), verbose=False)
        if trained is not None:
            model.load_state_dict(trained.float().state_dict())
    except Exception as error:  # a model's YAML can fail in any layer's constructor
        raise UserError(f"--weights is not a network that can be trained: {str(error)[:300]}") from error
    if type(model.model[-1]).__name__ not in ("Detect", "v10Detect") or int(model.stride.max()) > 32:
        raise UserError("--weights must be a YOLO box detector with strides up to 32 (no segment, pose, OBB or P6).")
    return model


def write_checkpoint(file: Path, network: dict[str, Any], layers: list[Any], names: tuple[str, ...], size: int) -> None:
    """A file for `YOLO(path)`, of the network with these layers. It holds only Ultralytics' and torch's classes."""
    model = build_model({**network, "nc": len(names)})
    model.model = torch.nn.Sequential(*copy.deepcopy(layers))
    model.names, model.args = dict(enumerate(names)), {"task": "detect", "imgsz": size}
    model.to(memory_format=torch.contiguous_format).eval()
    torch.save({"model": model, "train_args": model.args, "epoch": -1, "version": __version__}, file)

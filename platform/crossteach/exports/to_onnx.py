"""A detector as one ONNX graph, with its padding and NMS, checked against PyTorch."""

import io
import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import torchvision  # noqa: F401 - it tells the exporter about NMS
from PIL import Image
from torch import Tensor, nn

from crossteach_trainers.data.geometry import LETTERBOX_GREY, STRIDE, fit
from crossteach_trainers.data.shards import Row
from crossteach_trainers.data.turning import turned_boxes
from crossteach_trainers.detectors.base import Detector
from crossteach_trainers.detectors.store import Model
from crossteach_trainers.engine.runtime import Runtime
from crossteach_trainers.errors import TrainingError
from crossteach_trainers.evaluation.inference import MOST_BOXES, Rows, detect_all

FORMAT, OPSET = 1, 18
CHECKED_BOXES, CHECKED_SHARE = 20, 0.8  # near ties may fall either way in NMS
PIXEL_TOLERANCE, SCORE_TOLERANCE = 0.1, 1e-3


class _Graph(nn.Module):
    """From one resized image [1, 3, h, w] to its boxes, in its own pixels."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        turn = self.detector.spec.turn
        for _ in range(turn // 90):
            image = image.transpose(2, 3).flip(3)
        height, width = image.shape[2:]
        below, beside = ((side + STRIDE - 1) // STRIDE * STRIDE - side for side in (height, width))
        if self.detector.spec.letterbox:
            left, top, fill = beside // 2, below // 2, image.new_full([], LETTERBOX_GREY / 255)
        else:
            left, top, fill = 0, 0, ((255 * image[..., ::8, ::8]).round().mean((2, 3), keepdim=True)).floor() / 255
        canvas = F.pad(image - fill, (left, beside - left, top, below - top)) + fill
        extent = torch.stack([image.new_full([1], side) for side in (left, top, left + width, top + height)], 1)
        xyxy, labels, scores, _ = self.detector.detect(self.detector.features(canvas), extent, 0.0, MOST_BOXES)
        return turned_boxes(xyxy[0] - extent[:, :2].repeat(1, 2), width, height, -turn), scores[0], labels[0]


def write_onnx(model: Model, file: Path) -> None:
    spec = model.detector.spec
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    any_size = torch.export.Dim.DYNAMIC
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _Graph(model.detector).eval(),
            (torch.rand(1, 3, 330, 395),),
            input_names=["image"],
            output_names=["boxes", "scores", "labels"],
            dynamic_shapes=({2: any_size, 3: any_size},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    preprocessing = {
        "longer_side": spec.size,
        "shorter_side": spec.short_side,  # if set, the longer side is only a cap
        "resize": "bilinear, keeping the aspect ratio",
        "antialias": not spec.letterbox,
        "tensor": "float32 [1, 3, height, width], RGB from 0 to 1, with no padding",
    }
    outputs = (
        f"Up to {MOST_BOXES}, best first. boxes are x1, y1, x2, y2 in the resized image. Drop those under min_score."
    )
    about = {"crossteach_onnx": FORMAT, "network": "teacher", "classes": spec.classes, "min_score": model.min_score}
    for key, value in {**about, "preprocessing": preprocessing, "outputs": outputs}.items():
        program.model.metadata_props[key] = json.dumps(value)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(file, external_data=False)
    _check(model.detector, file)


def _check(detector: Detector, file: Path) -> None:
    """On a wide, a tall and a square image."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session, spec = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"]), detector.spec
    random = np.random.default_rng(0)
    for shape in ((1000, 570), (430, 1000), (1000, 1000)):
        size = fit(*shape, spec.size, spec.short_side)[:2]
        picture = Image.fromarray(random.integers(256, size=(9, 9, 3), dtype=np.uint8)).resize(size)
        picture.save(encoded := io.BytesIO(), "PNG")
        rows = Rows([Row("", encoded.getvalue(), b"", *size)])
        [ours] = detect_all(detector, rows, Runtime(torch.device("cpu"), "fp32"), 0.0, MOST_BOXES)
        boxes, scores, labels = session.run(
            None, {"image": np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255}
        )
        best = slice(CHECKED_BOXES), None
        same = (np.abs(ours.xyxy[best] - boxes).max(-1) < PIXEL_TOLERANCE) & (ours.labels[best] == labels)
        same &= np.abs(ours.scores[best] - scores) < SCORE_TOLERANCE
        if same.any(1).sum() < CHECKED_SHARE * len(same):
            raise TrainingError(
                f"The ONNX model gave {same.any(1).sum()} of PyTorch's best {len(same)} boxes on a {size[0]}×{size[1]} "
                "image, so it was not written."
            )

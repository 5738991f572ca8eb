"""Exported models give the boxes that `predict` gives."""

import json

import pytest
import torch

import crossteach
import tiny
from crossteach.exports import to_onnx
from crossteach_trainers.detectors.store import save_model
from shipped import assert_agree, from_onnx, wide_and_tall

DETECTORS = {
    "fcos": {},
    "yolo": {"detector": "yolo"},
    "yolov5": {"detector": "yolov5"},
    "faster-rcnn": {"detector": "faster-rcnn"},
    "yolo26": {"detector": "yolo", "model.weights": "yolo26n.yaml"},
}


def saved(changes, path, turn=0):
    """Untrained, but with scores that differ from place to place."""
    detector = tiny.detector({**changes, "data.size": 128}, ("é<b>", "red"))
    torch.manual_seed(0)
    for layer in detector.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.data.fill_(0.5)
    with torch.no_grad():
        detector.candidates(
            detector.train().features(torch.rand(2, 3, 96, 96)), torch.tensor([[0.0, 0, 96, 96]] * 2), 8
        )
    for layer in detector.class_outputs():
        layer.weight.data.normal_(std=layer.weight[0].numel() ** -0.5)
    save_model(path, detector.turned(turn), 0.25)
    return path


@pytest.mark.parametrize(("name", "turn"), [(name, 270 * (name == "yolo")) for name in DETECTORS])
def test_onnx_boxes_agree_on_wide_and_tall_images(name, turn, scenes, tmp_path):
    model = saved(DETECTORS[name], tmp_path / "model.safetensors", turn)
    crossteach.export(model, file := tmp_path / "model.onnx")
    assert str(tiny.__file__.rpartition("/tests")[0]).encode() not in file.read_bytes()
    for image in wide_and_tall(scenes / "val", tmp_path / "images", 128):
        assert_agree(model, image, from_onnx(file, image))

    import onnx

    about = {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}
    assert (about["classes"], about["min_score"], about["preprocessing"]["longer_side"]) == (["é<b>", "red"], 0.25, 128)


def test_an_export_that_disagrees_with_pytorch_is_not_written(tmp_path, monkeypatch):
    right = to_onnx._Graph.forward
    monkeypatch.setattr(to_onnx._Graph, "forward", lambda self, image: right(self, image.flip(1)))
    with pytest.raises(crossteach.TrainingError, match="of PyTorch's best"):
        crossteach.export(saved({}, tmp_path / "model.safetensors"), tmp_path / "model.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


def test_a_model_that_turns_its_images_is_not_given_to_ultralytics(tmp_path):
    model = saved(DETECTORS["yolo26"], tmp_path / "model.safetensors", 90)
    with pytest.raises(crossteach.UserError, match="turns each image 90° clockwise"):
        crossteach.export(model, tmp_path / "model.pt")


def test_mistakes(tmp_path):
    model = saved({}, tmp_path / "model.safetensors")
    (tmp_path / "best.pt").write_text("the user's own")
    for out, form, message in [
        ("best.pt", None, "exists"),
        ("other.pt", None, "only its own networks"),
        ("other.pt", "onnx", "must end in .onnx"),
        ("other.onnx", "tflite", "Unknown --format"),
    ]:
        with pytest.raises(crossteach.UserError, match=message):
            crossteach.export(model, tmp_path / out, form)
    assert (tmp_path / "best.pt").read_text() == "the user's own"

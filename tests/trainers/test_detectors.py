import copy
import os
from types import SimpleNamespace

import huggingface_hub.constants
import pytest
import timm
import torch
from safetensors.torch import save_file

import tiny
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.detectors import DETECTORS
from crossteach_trainers.detectors.backbone import Backbone
from crossteach_trainers.detectors.store import load_model, save_model
from crossteach_trainers.detectors.ultralytics_files import DetectionModel
from crossteach_trainers.detectors.yolov5 import fit_anchors
from crossteach_trainers.engine.run import Run
from crossteach_trainers.errors import UserError
from crossteach_trainers.evaluation.inference import detect_all
from crossteach_trainers.evaluation.rules import average_precision
from crossteach_trainers.tensor_files import read_tensors, write_tensors

VARIANTS = [
    {"detector": "fcos"},
    {"detector": "fcos", "fcos.levels": 5, "fcos.class_loss": "focal", "fcos.center_radius": 0},
    {"detector": "yolo"},
    {"detector": "yolov5"},
    {"detector": "yolov5", "model.weights": "yolov5s.yaml"},
    {"detector": "faster-rcnn"},
    {"detector": "faster-rcnn", "rcnn.strides": (32,)},
    {"detector": "faster-rcnn", "rcnn.strides": (4, 8, 16, 32, 64), "rcnn.anchors": (8, 16, 32, 64, 128)},
    *({"detector": "yolo", "model.weights": f"{name}.yaml"} for name in ("yolov5n", "yolov8n", "yolo11n", "yolo26n")),
]


def values(detector, view):
    terms = detector.loss(detector.features(view.images), view)
    return {name: term.total / term.count.clamp(min=1) for name, term in terms.items()}


@pytest.mark.parametrize("changes", VARIANTS, ids=lambda changes: "-".join(map(str, changes.values())))
def test_every_parameter_learns_and_the_model_file_holds_it_all(changes, data, tmp_path):
    detector, view = tiny.detector(changes), tiny.batch(data, tiny.config()).source
    nothing = view._replace(boxes=view.boxes.where(torch.tensor(False)))
    for labelled in (view, nothing):  # DDP hangs on a parameter that is left out when there are no boxes
        detector.zero_grad()
        sum(values(detector, labelled).values()).backward()
        assert all(p.grad is not None and p.grad.isfinite().all() for p in detector.parameters() if p.requires_grad)

    save_model(tmp_path / "model", detector, 0.3)
    loaded = load_model(tmp_path / "model")
    assert (loaded.detector.spec, loaded.min_score) == (detector.spec, 0.3)
    ours, theirs = (
        net.detect(net.features(view.images), view.extent, 0, 10) for net in (detector.eval(), loaded.detector)
    )
    assert ours.valid.any()
    assert all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_can_overfit_wide_and_tall_images(name, data, tmp_path):
    steps, lr = (220, 2e-3) if name == "faster-rcnn" else (130, 5e-3)  # its second stage waits for the first
    easy = {"burn_in.steps": steps, "burn_in.lr": lr, "adapt.steps": 0, "data.source_view": "weak", "data.zoom": [1, 1]}
    changes = {"detector": name, "method": "source-only", "run.checkpoint_every": 999, **easy}
    list(Run(tiny.job(data, tmp_path, changes)).events())
    source = Dataset(data["source"])
    found = detect_all(load_model(tmp_path / "model.safetensors").detector, source, tiny.CPU)
    assert average_precision(found, source, tiny.CLASSES)["ap50"] > 80


@pytest.mark.parametrize("name", ["fcos", "yolo"])
def test_padding_and_ignored_regions_are_not_background(name, data):
    detector, view = tiny.detector({"detector": name}).eval(), tiny.batch(data, tiny.config()).source
    whole = view._replace(boxes=view.boxes.where(torch.tensor(False)), extent=torch.tensor([[0.0, 0, 64, 64]] * 4))
    padded = whole._replace(extent=torch.tensor([[0.0, 0, 32, 64]] * 4))
    ignoring = whole._replace(ignored=tiny.boxes([[32, 0, 64, 64]]))
    full, half, other_half = (values(detector, each)["class"].item() for each in (whole, padded, ignoring))
    assert half == pytest.approx(other_half)
    assert half == pytest.approx(full / 2, rel=0.25)


@pytest.fixture
def trained(tmp_path):
    """A checkpoint as Ultralytics' trainer saves it."""

    def make(name):
        torch.manual_seed(0)
        model = DetectionModel(f"{name}.yaml", nc=3, verbose=False)
        model.names = {0: "Red", 1: "other", 2: "green"}
        for branch in model.model[-1].cv3:
            torch.nn.init.normal_(branch[-1].bias)
        for _ in range(100 if name == "yolo11n" else 0):  # statistics under which the image reaches the head
            model(torch.rand(2, 3, 64, 64))
        torch.save({"model": None, "ema": copy.deepcopy(model).half()}, tmp_path / "monday's best.pt")
        return model.half().float(), str(tmp_path / "monday's best.pt")

    return make


def test_a_pt_file_gives_ultralytics_own_outputs_with_classes_matched_by_name(trained):
    model, file = trained("yolo11n")
    detector, images = tiny.detector({"detector": "yolo", "model.weights": file}).eval(), torch.rand(2, 3, 64, 96)
    theirs, ours = model.eval()(images)[0].transpose(1, 2), detector.dense(detector.features(images))
    torch.testing.assert_close(ours.logits.sigmoid(), theirs[..., [6, 4]], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours.boxes[..., 2:] - ours.boxes[..., :2], theirs[..., 2:4], atol=1e-2, rtol=1e-4)
    assert detector.spec.origin.startswith("monday's best.pt")


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n"])
def test_the_yolo_loss_is_ultralytics(name, trained, data):
    from ultralytics.utils.loss import v8DetectionLoss

    model, file = trained(name)
    detector = tiny.detector({"detector": "yolo", "model.weights": file}, ("red", "other", "green"))
    view = tiny.batch(data, tiny.config({"data.zoom": [1, 1]})).source
    view = view._replace(extent=torch.tensor([[0.0, 0, 64, 64]] * 4))
    xyxy = view.boxes.xyxy[view.boxes.valid] / 64
    labels = {
        "batch_idx": view.boxes.valid.nonzero()[:, 0],
        "cls": view.boxes.labels[view.boxes.valid],
        "bboxes": torch.cat([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]], 1),
    }
    model.args = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5)
    outputs = model(view.images)
    theirs = v8DetectionLoss(model)(outputs.get("one2many", outputs), labels)[0] / 4
    ours = values(detector, view)
    assert [ours[term].item() for term in ("box", "class", "distance")] == pytest.approx(theirs.tolist(), rel=1e-3)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_weights_that_cannot_be_used_are_errors_and_run_no_code(trained, tmp_path):
    torch.save({"model": Payload(str(tmp_path / "ran"))}, tmp_path / "pickle.pt")
    model, _ = trained("yolov8n")
    model.yaml["activation"] = f"__import__('os').mkdir({str(tmp_path / 'ran')!r})"
    torch.save({"model": model}, tmp_path / "activation.pt")
    del model.yaml["activation"]
    model.yaml["scale"] = "s"
    torch.save({"model": model}, tmp_path / "mismatched.pt")
    files = [str(tmp_path / f"{name}.pt") for name in ("pickle", "activation", "mismatched")]
    for weights in (*files, "yolo99z", "missing.yaml", "yolo11n-seg.yaml"):
        with pytest.raises(UserError, match="--weights"):
            tiny.detector({"detector": "yolo", "model.weights": weights})
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UserError, match="needs --detector yolo"):
        tiny.detector({"model.weights": "yolo11n.yaml"})
    with pytest.raises(UserError, match="Did you mean 'resnet18'"):
        tiny.detector({"model.backbone": "resnt18"})


def test_a_model_file_of_format_1_opens_and_turns_nothing(tmp_path):
    save_model(file := tmp_path / "model", detector := tiny.detector({}))
    tensors, about = read_tensors(file, "model", 2)
    del about["spec"]["turn"]
    write_tensors(file, "model", 1, tensors, {**about, "format": 1})
    opened = load_model(file).detector
    assert opened.spec == detector.spec and tiny.same(tiny.snapshot(opened), tiny.snapshot(detector))


def test_a_model_file_with_a_missing_weight_or_a_newer_format_is_refused(tmp_path):
    save_model(file := tmp_path / "model", tiny.detector({}))
    tensors, about = read_tensors(file, "model", 2)
    write_tensors(file, "model", 2, tensors, {**about, "format": 3})
    with pytest.raises(UserError, match="Upgrade"):
        load_model(file)
    tensors.popitem()
    write_tensors(file, "model", 2, tensors, about)
    with pytest.raises(UserError, match="do not fit"):
        load_model(file)


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_convnext", "test_vit", "swin_tiny_patch4_window7_224"])
def test_any_timm_backbone_gives_three_maps(name):
    backbone = Backbone(name, pretrained=False)
    maps = backbone(torch.rand(2, 3, 96, 160))
    expected = [
        (2, channels, 96 // stride, 160 // stride)
        for channels, stride in zip(backbone.channels, (8, 16, 32), strict=True)
    ]
    assert [level.shape for level in maps] == expected
    sum(level.sum() for level in maps).backward()
    assert all(parameter.grad is not None for parameter in backbone.parameters() if parameter.requires_grad)


def test_early_parameters_end_at_the_stride():
    backbone = Backbone("test_resnet", pretrained=False)
    early = set(backbone.early_parameters(4))
    assert {name.split(".")[1] for name, p in backbone.named_parameters() if p in early} == {"conv1", "bn1", "layer1"}


@pytest.mark.parametrize(
    ("name", "term"), [("yolov5", "object_8"), ("faster-rcnn", "rpn/class"), ("faster-rcnn", "class")]
)
def test_anchors_in_ignored_regions_are_not_background(name, term, data):
    detector, view = tiny.detector({"detector": name}), tiny.batch(data, tiny.config()).source
    empty = view._replace(boxes=view.boxes.where(torch.tensor(False)))
    ignoring = empty._replace(ignored=tiny.boxes([[0, 0, 64, 64]]))
    assert values(detector, ignoring)[term] == 0 < values(detector, empty)[term]


def test_yolov5_takes_backbone_and_neck_from_a_pt_file_and_anchors_from_the_source(trained):
    model, file = trained("yolov5n")
    detector = tiny.detector({"detector": "yolov5", "model.weights": file})
    assert tiny.same(detector.body.layers.state_dict(), model.model[:-1].state_dict())
    assert (detector.body.backbone_layers, detector.body.neck_layers) == ([4, 6, 8], [17, 20, 23])
    assert 10 < detector.anchors.min() < detector.anchors.max() < 28  # the scenes' boxes, at 64 pixels


def test_anchors_are_the_centres_of_the_boxes_shapes():
    sides = torch.tensor([[9.0, 16], [16, 25], [100, 40], [100, 90], [4, 4]]).repeat(3, 1)
    torch.testing.assert_close(fit_anchors(sides, 3), torch.tensor([[4.0, 4], [12, 20], [100, 60]]))


def test_vgg_is_read_after_its_pooling():
    backbone, images = Backbone("vgg11", pretrained=False), torch.rand(1, 3, 64, 64)
    pooled, maps = [], (images - backbone.mean) / backbone.std
    for layer in backbone.network.children():
        maps = layer(maps)
        pooled += [maps] * isinstance(layer, torch.nn.MaxPool2d)
    assert backbone.channels == [256, 512, 512]
    torch.testing.assert_close(backbone(images), pooled[2:])


def test_downloaded_weights_are_loaded_without_asking_the_hub(tmp_path, monkeypatch):
    weights, repository = (
        timm.create_model("test_resnet").state_dict(),
        tmp_path / "models--timm--test_resnet.r160_in1k",
    )
    for folder in ("refs", "snapshots/abc"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text("abc")
    save_file(weights, file := repository / "snapshots" / "abc" / "model.safetensors")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    detector = tiny.detector({"model.pretrained": True})
    assert torch.equal(detector.backbone.network.conv1[0].weight, weights["conv1.0.weight"])
    assert detector.spec.origin == "timm/test_resnet"

    del weights["layer1.0.conv1.weight"]
    save_file(weights, file)
    with pytest.raises(UserError, match="Could not load the backbone"):
        tiny.detector({"model.pretrained": True})


def test_a_model_file_is_as_readable_as_any_new_file(tmp_path):
    (tmp_path / "other").touch()
    save_model(tmp_path / "model", tiny.detector({}))
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "other").stat().st_mode

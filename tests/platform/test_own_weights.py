"""From a model that Ultralytics' own trainer made, to one that three other programs serve."""

import base64
import json
import os
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import crossteach
from browser import read_report, serving
from commands import run
from crossteach.planning import layers_of, make_plan
from crossteach.scenes import write_scenes
from shipped import assert_agree, from_onnx, wide_and_tall
from user_files import text, video

SIZE, SHIPPED_SIZE = 64, 96
# It has only Ultralytics: crossteach cannot be imported.
PLAIN = """
import json, sys
sys.modules.update(crossteach=None, crossteach_trainers=None)
from ultralytics import YOLO
def say(value): print("\\n" + json.dumps(value))
"""
TRAIN = f"""
model = YOLO("yolo11n.yaml")
model.train(data="data.yaml", imgsz={SIZE}, epochs=20, batch=16, nbs=16, optimizer="AdamW", lr0=5e-3, warmup_epochs=0, mosaic=0,
            scale=0.1, hsv_h=0, val=False, plots=False, workers=0, device="cpu", amp=False, project=sys.argv[1], name="own")
scores = YOLO(model.trainer.best).val(data="data.yaml", rect=False, plots=False, project=sys.argv[1]).box
say([100 * scores.map50, 100 * scores.map])
"""
PREDICT = """
[found] = YOLO(sys.argv[1]).predict(sys.argv[2], conf=0.05)
say({"boxes": found.boxes.xyxy.tolist(), "scores": found.boxes.conf.tolist(), "labels": [found.names[int(i)] for i in found.boxes.cls]})
"""


def ultralytics(folder, script, *words):
    env = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(folder)}
    text(folder / "Ultralytics" / "Arial.ttf", "")  # or it would be downloaded, for plots that are not drawn
    done = run("-c", PLAIN + script, *words, program=[sys.executable], cwd=folder, env=env)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for seed, (split, count) in enumerate({"train": 160, "val": 100}.items()):
        coco = json.loads(write_scenes(folder / "images", split, count, 80, False, seed).read_text())
        (folder / "images" / f"{split}.json").unlink()
        labels = {category["id"]: label for label, category in enumerate(reversed(coco["categories"]))}
        for image in coco["images"]:
            boxes = [
                (labels[box["category_id"]], *box["bbox"])
                for box in coco["annotations"]
                if box["image_id"] == image["id"]
            ]
            lines = (
                f"{label} {(x + w / 2) / 80} {(y + h / 2) / 80} {w / 80} {h / 80}\n" for label, x, y, w, h in boxes
            )
            text(folder / "labels" / Path(image["file_name"]).with_suffix(".txt"), "".join(lines))
    names = [category["name"] for category in reversed(coco["categories"])]
    text(folder / "data.yaml", f"train: images/train\nval: images/val\nnames: {names}")
    scores = ultralytics(folder, TRAIN, folder)

    video(
        folder / "camera.mp4",
        [Image.open(file).point(lambda v: 40 + v // 2) for file in sorted(folder.glob("images/val/*"))],
    )
    words = ["--weights", "own/weights/best.pt", "--source", "data.yaml", "--target", "camera.mp4", "--out", "run"]
    resized = [f"adapt.target_zoom={SHIPPED_SIZE / SIZE}", "deliver=final"]
    done = run("train", *words, *resized, "adapt.steps=10", "run.precision=fp32", cwd=folder)
    result = json.loads((folder / "run" / "result.json").read_text())
    images = wide_and_tall(folder / "images" / "val", folder / "shapes", SHIPPED_SIZE)
    return SimpleNamespace(folder=folder, out=folder / "run", scores=scores, done=done, result=result, images=images)


def test_the_run_starts_from_the_model_as_it_is(own):
    assert f"0 burn-in and 10 adaptation steps at {SIZE} pixels" in own.done.stderr
    assert own.result["classes"] == ["triangle", "square", "disc"]
    assert "target 20" in own.done.stderr
    ours = own.result["burn_in"]["source_val"]
    assert own.scores[0] > 30
    assert [ours["ap50"], ours["ap"]] == pytest.approx(own.scores, abs=0.5)


def test_the_report_gives_a_verdict_without_target_labels(own):
    page = read_report(own.out / "report.html")
    assert "this is an estimate" in page
    assert "It takes images at 1.5 times the source's size" in page
    assert "camera.mp4/frame_000000.jpg" in page


def test_plain_ultralytics_gives_our_boxes(own):
    done = run("export", "run", "--format", "ultralytics", "--out", "shipped.pt", cwd=own.folder)
    assert f"at {SHIPPED_SIZE} pixels" in done.stdout
    Image.open(own.images[1]).resize((300, 170)).save(large := own.folder / "large.png")
    for image in (*own.images, large):
        assert_agree(own.out, image, ultralytics(own.folder, PREDICT, "shipped.pt", image), 0.06, pixels=1, score=0.01)


def test_onnx_runtime_gives_our_boxes(own):
    run("export", "run", "--format", "onnx", "--out", "shipped.onnx", cwd=own.folder)
    for image in own.images:
        assert_agree(own.out, image, from_onnx(own.folder / "shipped.onnx", image))


def test_the_registered_model_is_served(own, store):
    store.create_registered_model("camera")
    store.create_model_version("camera", f"runs:/{own.result['run_id']}/model", own.result["run_id"])
    programs = Path(sys.executable).parent
    env = {**os.environ, "MLFLOW_TRACKING_URI": store.tracking_uri, "PATH": f"{programs}:{os.environ['PATH']}"}
    records = [{"image": base64.b64encode(image.read_bytes()).decode()} for image in own.images]
    body = {"dataframe_records": records, "params": {"min_score": 0.01}}
    with serving(
        programs / "mlflow", "models", "serve", "-m", "models:/camera/1", "--env-manager", "local", env=env
    ) as address:
        request = urllib.request.Request(
            f"{address}/invocations", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request) as response:
            answers = json.load(response)["predictions"]
    for image, answer in zip(own.images, answers, strict=True):
        assert_agree(own.out, image, answer, 0.02, precision="auto")


def planned(own, weights, **settings):
    data = {"source": own.folder / "data.yaml", "target": own.folder / "camera.mp4", "out": own.folder / "next"}
    return make_plan(*layers_of(None, {**data, "weights": weights, "settings": settings})).job.config


def test_an_earlier_run_is_a_start_too_and_a_new_class_needs_a_burn_in(own):
    for weights in (own.out, f"runs:/{own.result['run_id']}/model"):
        config = planned(own, weights)
        assert (config.detector, config.data.size, config.burn_in.steps) == ("yolo", SIZE, 0)
    assert planned(own, own.folder / "own/weights/best.pt", **{"classes.disc": "coin"}).burn_in.steps > 0
    with pytest.raises(crossteach.UserError, match="is a yolo detector"):
        planned(own, own.out, detector="fcos")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_loading_a_file_runs_no_code_from_it(own, tmp_path):
    torch.save({"model": Trap(tmp_path / "sprung")}, tmp_path / "best.pt")
    with pytest.raises(crossteach.UserError, match="Could not load --weights"):
        planned(own, tmp_path / "best.pt")
    assert not (tmp_path / "sprung").exists()

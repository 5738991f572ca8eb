"""One real run on two Ray workers, and all that a user then does with it."""

import json
import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from PIL import Image

import crossteach
from browser import read_report
from commands import CROSSTEACH, TINY, run, watched
from user_files import text


@pytest.fixture(scope="module")
def trained(scenes, given, tmp_path_factory):
    cwd = tmp_path_factory.mktemp("typed-here")
    words = [
        *(
            "train",
            *given,
            "--source-val",
            scenes / "val.json",
            "--target-val",
            scenes / "hazy.json",
            "--out",
            "runs/a",
        ),
        *("--method", "vt", "--workers", "2", *TINY, "burn_in.steps=150", "burn_in.lr=5e-3", "run.log_every=10"),
    ]
    with watched(tmp_path_factory.mktemp("trace")) as program:
        done = run(*words, program=program, cwd=cwd)
    out = cwd / "runs" / "a"
    return SimpleNamespace(
        words=words, cwd=cwd, out=out, done=done, result=json.loads((out / "result.json").read_text())
    )


def test_the_folder_and_the_terminal(trained):
    names = {path.name for path in trained.out.iterdir() if path.name[0] != "."}
    assert names - {"final.safetensors"} == {
        "history.json",
        "report.html",
        "target_bn.safetensors",
        "config.yaml",
        "run.json",
        "result.json",
        "checkpoints",
        "burn_in.safetensors",
        "model.safetensors",
    }
    assert [path.name for path in trained.cwd.iterdir()] == ["runs"]
    assert (trained.result["method"], trained.result["detector"], trained.result["weights"]) == ("vt", "yolo", "random")
    assert trained.result["burn_in"]["source_val"]["ap50"] > 20
    for row in ("burn_in", "target_bn", "final", "delivered"):
        assert re.search(rf"{row} .* {trained.result[row]['target_val']['ap50']:.1f} ", trained.done.stdout)
    assert trained.result["chosen"]["adapt.batch_norm"] in ("target", "mixed")
    assert len(trained.done.stderr.splitlines()) < 15
    assert ("CPU defaults" in trained.done.stderr, "raylet" in trained.done.stderr) == (True, False)


def test_the_report_in_a_browser(trained):
    page = read_report(trained.out / "report.html")
    before, after = (trained.result[row]["target_val"]["ap50"] for row in ("burn_in", "delivered"))
    assert f"AP50 went from {before:.1f} to {after:.1f}" in page
    for part in ('[b]disc@1/..<b>&"', "found before (left)", "Thresholds", "Score against IoU", "config.yaml --out"):
        assert part in page
    written = (trained.out / "report.html").read_text()
    (trained.out / "report.html").unlink()
    assert len(Path(run("report", trained.out).stdout.strip()).read_text()) == len(written)


def test_mlflow_has_the_whole_run(trained, store):
    record = store.get_run(trained.result["run_id"])
    assert record.info.status == "FINISHED"
    assert (record.data.params["burn_in.lr"], record.data.params["hash.target"]) == (
        "0.005",
        trained.result["data"]["target"],
    )
    assert {"version.torch", "version.crossteach", "weights"} <= set(record.data.tags)
    expected = {
        "loss/source/box",
        "loss/align_target/consensus_8",
        "threshold/square",
        "pseudo_labels/triangle",
        "images_per_second",
    }
    assert expected | {"threshold/_b_disc_1____b___"} <= set(record.data.metrics)
    assert record.data.metrics["final/target_val/ap50"] == trained.result["final"]["target_val"]["ap50"]
    assert [file.path for file in store.list_artifacts(record.info.run_id, "checkpoints")] == [
        "checkpoints/latest.safetensors"
    ]


def test_the_same_command_returns_the_result_and_another_is_refused(trained):
    assert run(*trained.words, cwd=trained.cwd).stdout == trained.done.stdout
    assert run("train", trained.out / "config.yaml").stdout == trained.done.stdout
    assert "adapt.steps was 4 and is now 6" in run(*trained.words, "adapt.steps=6", cwd=trained.cwd, status=2).stderr
    other_data = run(*trained.words, "--target", trained.words[2], cwd=trained.cwd, status=2)
    assert "the target data was" in other_data.stderr


def test_evaluate_repeats_the_runs_score_in_any_category_order(trained, scenes, tmp_path):
    content = json.loads((scenes / "hazy.json").read_text())
    content["categories"] = [{**category, "id": 9 - category["id"]} for category in reversed(content["categories"])]
    for box in content["annotations"]:
        box["category_id"] = 9 - box["category_id"]
    (tmp_path / "hazy").symlink_to(scenes / "hazy")
    scores = json.loads(run("evaluate", trained.out, text(tmp_path / "reordered.json", content), "--json").stdout)
    assert scores == {**trained.result["delivered"]["target_val"], "images": 12}
    table = run("evaluate", trained.out / "burn_in.safetensors", scenes / "val.json", "--rule", "voc07").stdout
    assert '[b]disc@1/..<b>&"' in table
    assert "voc07" in table


def test_predictions_are_in_the_original_pixels(trained, scenes, tmp_path):
    (tmp_path / "images").mkdir()
    with Image.open(scenes / "val" / "0000.jpg") as image:
        image.crop((0, 0, 80, 40)).save(tmp_path / "images" / "small.png")
        image.crop((0, 0, 80, 40)).resize((800, 400), Image.Resampling.NEAREST).save(tmp_path / "images" / "large.png")
    out = tmp_path / "images" / "found.json"
    for _ in range(2):  # its own earlier output is neither in the way nor taken for labels
        run("predict", trained.out, tmp_path / "images", "--out", out, "--min-score", "0.05")
    coco = json.loads(out.read_text())
    assert [(image["file_name"], image["width"]) for image in coco["images"]] == [("large.png", 800), ("small.png", 80)]
    large, small = ([box for box in coco["annotations"] if box["image_id"] == number] for number in (1, 2))
    assert min(box["score"] for box in large + small) >= 0.05
    scaled = [pytest.approx([10 * value for value in box["bbox"]], abs=25) for box in small[:3]]
    assert large[0]["bbox"] in scaled
    assert crossteach.prepare(out, tmp_path / "shards")["images"] == 2


def test_the_logged_model_loads_without_the_runs_folder(trained, scenes, store):
    uri, file = f"runs:/{trained.result['run_id']}/model", scenes / "val" / "0001.jpg"
    expected = crossteach.predict(trained.out, file)
    script = (
        "import sys, json, pandas, mlflow; frame = pandas.DataFrame({'image': [open(sys.argv[2], 'rb').read()]});"
        "print(json.dumps(mlflow.pyfunc.load_model(sys.argv[1]).predict(frame)))"
    )
    moved = trained.out.rename(trained.out.with_name("gone"))
    try:
        assert crossteach.predict(uri, file) == expected
        done = run(uri, file, program=[sys.executable, "-c", script], env={"MLFLOW_TRACKING_URI": store.tracking_uri})
    finally:
        moved.rename(trained.out)
    [served] = json.loads(done.stdout)
    assert served["scores"] == pytest.approx([box["score"] for box in expected["annotations"]], abs=1e-4)
    assert served["scores"]


def test_ui_serves_the_run_on_loopback_and_leaves_nothing_behind(trained):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
        assert "cannot be used" in run("ui", "--port", port, status=2).stderr
    address, answer = f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/get?run_id={trained.result['run_id']}", None
    ui = psutil.Popen([CROSSTEACH, "ui", "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        for _ in range(240):
            with suppress(OSError):
                answer = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address))
                break
            time.sleep(0.5)
        family = ui.children(recursive=True)
        listening = {c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"}
    finally:
        ui.terminate()
        ui.wait(60)
    assert answer["run"]["info"]["run_name"] == "a"
    assert listening == {"127.0.0.1"}
    assert [process for process in psutil.wait_procs(family, 30)[1] if process.status() != psutil.STATUS_ZOMBIE] == []

"""A user's mistake gets one message and status 2, before Ray starts."""

import sys

import pytest

from commands import TINY, run
from user_files import coco, pictures, text

MISTAKES = {
    "a missing path": (["--source", "sorce.json"], "sorce.json does not exist. Did you mean 'source.json'?"),
    "an empty folder": (["--target", "empty"], "empty has no images"),
    "a source with no labels": (["--source", "other"], "has no labelled boxes"),
    "classes that do not match": (["--target-val", "other.json"], "has classes that the source lacks"),
    "an unknown key": (["adapt.stpes=3"], "Unknown key 'adapt.stpes'. Did you mean 'adapt.steps'?"),
    "an unknown recipe": (["--recipe", "ht-fogy"], "Did you mean 'ht-foggy'?"),
    "a pair that cannot work": (["--method", "ht", "--detector", "faster-rcnn"], "predicts only for its own proposals"),
    "a method that cannot be imported": (["--method", "nowhere:Mine"], "No module named 'nowhere'"),
    "missing weights": (["--weights", "best.pt"], "neither a file nor the name"),
    "a folder of other things": (["--out", "taken"], "would be overwritten"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_train(mistake, given, tmp_path):
    text(tmp_path / "no-ray" / "ray.py", "raise SystemExit('Ray was imported')")
    text(tmp_path / "other.json", coco(f"{pictures(tmp_path / 'other').name}/"))
    text(tmp_path / "taken" / "config.yaml", "mine: 1")
    text(tmp_path / "source.json", "")
    (tmp_path / "empty").mkdir()
    words, message = MISTAKES[mistake]
    done = run("train", *given, "--out", "run", *TINY, *words, status=2, cwd=tmp_path, env={"PYTHONPATH": "no-ray"})
    assert message in done.stderr
    assert (done.stderr.count("Error:"), "Traceback" in done.stderr, done.stdout) == (1, False, "")


def test_a_wrong_address_for_mlflow(given, tmp_path):
    text(tmp_path / "no-ray" / "ray.py", "raise SystemExit('Ray was imported')")
    env = {"PYTHONPATH": "no-ray", "MLFLOW_TRACKING_URI": "htp://127.0.0.1"}
    assert "MLflow cannot use" in run("train", *given, "--out", "run", *TINY, status=2, cwd=tmp_path, env=env).stderr


def test_mistakes_in_other_commands(scenes, tmp_path):
    labels = scenes / "val.json"
    assert "--source is missing" in run("train", status=2).stderr
    assert "has no model.safetensors" in run("evaluate", tmp_path, labels, status=2).stderr
    assert "not a whole crossteach model" in run("evaluate", labels, labels, status=2).stderr
    assert "not overwritten" in run("predict", tmp_path, scenes / "val", "--out", labels, status=2).stderr
    assert "OLD=NEW" in run("prepare", labels, "--out", tmp_path, "--class-map", "disc", status=2).stderr


def test_prepare_does_without_torch(scenes, tmp_path):
    program = [sys.executable, "-X", "importtime", "-m", "crossteach"]
    done = run("prepare", scenes / "val.json", "--out", tmp_path, program=program)
    assert "Read as coco: 12 images" in done.stdout
    assert "torch" not in {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    imported = run("--help", program=[sys.executable, "-X", "importtime", "-m", "crossteach"]).stderr
    assert not {"torch", "ray", "mlflow", "pyarrow", "numpy"} & {
        line.split("|")[-1].strip() for line in imported.splitlines()
    }

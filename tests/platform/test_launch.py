"""Runs that are interrupted, fail, or use someone else's cluster or code."""

import json
import re
import signal
import subprocess
import time

import psutil
import pytest

import crossteach
import tiny
from commands import CROSSTEACH, ROOT, TINY, assert_gone, run
from crossteach import cluster
from crossteach.launch import _Attempt
from crossteach.settings import from_words
from crossteach_trainers.detectors.store import load_model
from user_files import text


def stored(out, name="run.json"):
    return json.loads((out / name).read_text())


def started(words, out, checkpoints):
    """A run in the background, once it has written a checkpoint like this."""
    process = psutil.Popen(
        [CROSSTEACH, *map(str, words), "--out", out],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore it
    )
    while not list(out.glob(f"checkpoints/{checkpoints}")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    return process


def worker_of(run):
    [worker] = [process for process in run.children(recursive=True) if "RayTrainWorker" in " ".join(process.cmdline())]
    return worker


def test_a_run_that_is_interrupted_and_loses_a_worker_ends_as_an_undisturbed_one(given, scenes, store, tmp_path):
    settings = [
        *TINY,
        "burn_in.steps=6",
        "adapt.steps=100",
        "run.checkpoint_every=10",
        "run.log_every=10",
    ]
    words, out = ["train", *given, *settings], tmp_path / "disturbed"

    first = started(words, out, "adapt-*")
    family = first.children(recursive=True)
    worker_of(first).suspend()
    assert "Another run is using" in run(*words, "--out", out, status=2).stderr
    worker_of(first).resume()
    first.send_signal(signal.SIGINT)
    said = first.communicate(timeout=120)[1]
    assert ("Stopping at a checkpoint" in said, "Traceback" in said) == (True, False)
    assert first.returncode == 130
    assert_gone(family)
    run_id = stored(out)["run_id"]
    assert store.get_run(run_id).info.status == "KILLED"

    newest = max(out.glob("checkpoints/adapt-*")).stem
    second = started(words, out, f"adapt-{int(newest[-8:]) // 10 * 10 + 20:08}.*")
    worker_of(second).kill()
    assert second.communicate(timeout=600)[1].count("Resuming adapt") == 2
    assert (second.returncode, stored(out, "result.json")["run_id"]) == (0, run_id)
    steps = [metric.step for metric in store.get_metric_history(run_id, "loss/total")]
    assert (len(steps), max(steps)) == (len(set(steps)), 106)

    # Through the Python API, and with the labels that the target's folder lacks.
    data = {"source": scenes / "source.json", "target": scenes / "hazy.json"}
    crossteach.train(**data, out=tmp_path / "calm", settings=from_words(settings))
    assert tiny.same(
        *(load_model(folder / "model.safetensors").detector.state_dict() for folder in (out, tmp_path / "calm"))
    )


def test_a_run_that_diverges_ends_as_failed_with_a_message(given, store, tmp_path):
    done = run("train", *given, "--out", tmp_path, *TINY, "burn_in.steps=50", "burn_in.lr=1e30", status=1)
    assert re.search(r"Error: Stopped at burn_in step \d+: \S+.* was not finite", done.stderr)
    assert not re.search("Traceback|raylet", done.stderr)
    assert store.get_run(stored(tmp_path)["run_id"]).info.status == "FAILED"


def test_a_run_that_is_given_up_leaves_no_thread_in_ray(tmp_path):
    """Ray would end the caller's process for it. This run would wait for ever, for more cores than there are."""
    shards = tiny.shards(tmp_path / "shards", tiny.scenes(4, 0))
    job = tiny.job(
        dict.fromkeys(("source", "source_val", "target", "target_val"), shards), tmp_path, {"run.threads": 1000}
    )
    with cluster.connected(1):
        (attempt := _Attempt(job)).close()
        assert not attempt.fitting.is_alive()


DETECTOR = """
from crossteach_trainers.detectors.fcos import Fcos

class Strict(Fcos):
    nms_iou = 0.3
"""


@pytest.mark.parametrize("external", [False, True], ids=["embedded", "at an address"])
def test_the_documented_method_and_a_users_detector_reach_the_workers(external, given, scenes, tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.S)
    assert len(example.splitlines()) < 50
    text(tmp_path / "top_boxes.py", example)
    text(tmp_path / "mine" / "__init__.py", "")
    text(tmp_path / "mine" / "nets.py", DETECTOR)
    words = ["train", *given, "--out", "run", "--method", "top_boxes:TopBoxes", "--detector", "mine.nets:Strict"]
    env = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/store/own.db"}
    (tmp_path / "store").mkdir()
    if external:
        with cluster.connected(2):
            import ray

            env["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
            run(*words, *TINY, "options.boxes=3", "run.device=auto", cwd=tmp_path, env=env)
            assert len(ray._private.state.jobs()) > 1
    else:
        run(*words, *TINY, "options.boxes=3", cwd=tmp_path, env=env)

    import mlflow

    record = mlflow.MlflowClient(env["MLFLOW_TRACKING_URI"]).get_run(stored(tmp_path / "run")["run_id"])
    assert record.data.metrics["pseudo_labels_per_image"] == pytest.approx(3)
    assert not list(tmp_path.rglob("mlruns"))
    evaluate = ["evaluate", "run", scenes / "val.json"]
    assert "cannot be imported" in run(*evaluate, cwd=tmp_path, status=2).stderr
    assert "mean" in run(*evaluate, cwd=tmp_path, env={"PYTHONPATH": "."}).stdout

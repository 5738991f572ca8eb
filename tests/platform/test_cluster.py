"""`ray job submit` on two nodes that share no disk, with S3 and an MLflow server that both need credentials."""

import json
import re
import shutil
import subprocess

import pytest

from commands import TINY
from two_nodes import BUCKET, possible, two_nodes, wait_for

DATA = ["--source", "data/source.json", "--target", f"{BUCKET}/data/hazy"]
READ = "import sys; from crossteach_trainers.remote import locate; print(locate(sys.argv[1]).read_bytes().decode())"
LOAD = """
import json, sys, mlflow, pandas
frame = pandas.DataFrame({"image": [open("data/val/0000.jpg", "rb").read()]})
run = mlflow.get_run(sys.argv[1])
children = mlflow.search_runs([run.info.experiment_id], f"tags.mlflow.parentRunId = '{sys.argv[1]}'", output_format="list")
steps = [metric.step for metric in mlflow.MlflowClient().get_metric_history(sys.argv[1], "loss/total")]
[found] = mlflow.pyfunc.load_model(f"runs:/{sys.argv[1]}/model").predict(frame, {"min_score": 0.001})
print(json.dumps({"run": run.to_dictionary(), "children": [c.info.status for c in children], "steps": steps, "found": found}, default=str))
"""


@pytest.fixture(scope="module")
def cluster(scenes):
    if not possible():
        pytest.skip("needs root, iproute2 and SeaweedFS's `weed`")
    with two_nodes() as running:
        shutil.copytree(scenes, running.project / "data")
        code = running.project / "trainers" / "crossteach_trainers" / "engine" / "choices.py"
        code.write_text(code.read_text().replace("The label-free score", "Submitted code: the label-free score"))
        prepared = running.run("crossteach", "prepare", "data/hazy", "--out", f"{BUCKET}/data/hazy")
        assert prepared.returncode == 0, prepared.stderr
        yield running


def submit(cluster, *words, succeeds=True):
    done = cluster.run(*cluster.job(*words))
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout + done.stderr


def tracked(cluster, out):
    result = json.loads(cluster.run("python", "-c", READ, f"{out}/result.json").stdout)
    done = cluster.run("python", "-c", LOAD, result["run_id"])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_check_sees_both_nodes(cluster):
    log = submit(cluster, "check", "--out", f"{BUCKET}/runs/a")
    assert re.search(r"cores +1 +1", log)
    assert all(said in log for said in ("over 2 processes", "every node reads and writes", "No problem found"))


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["--out", "~/run"], "Give --out as s3://"),
        (["--out", f"{BUCKET}/runs/b", "run.device=cuda"], "the cluster can have at most 0"),
    ],
    ids=["a local folder", "GPUs"],
)
def test_what_cannot_work_fails_the_job_at_the_start(words, remedy, cluster):
    assert remedy in submit(cluster, "train", *DATA, *TINY, *words, succeeds=False)


def test_a_two_worker_run_outlasts_mlflow_and_keeps_its_folder(cluster):
    out = f"{BUCKET}/runs/a"
    words = ["train", *DATA, "--out", out, "--workers", "2", *TINY, "adapt.steps=100", "run.checkpoint_every=50"]
    words.append("method=ht")  # it prints the notice that the fixture changed
    command = cluster.command(*cluster.job(*words))
    env = {**cluster.env, "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        command, env=env, cwd=cluster.project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        wait_for(
            lambda: (
                job.poll() is not None or all(cluster.processes(node, "RayTrainWorker") for node in ("head", "worker"))
            )
        )
        cluster.stop("mlflow")
        second = cluster.run(
            "python", "-c", f"from crossteach import locks, machine; locks.hold(machine.located('{out}')).__enter__()"
        )
        log = ""
        while "MLflow does not answer" not in log and (line := job.stdout.readline()):
            log += line
        cluster.start("mlflow")
        log += job.stdout.read()
    assert job.returncode == 0, log
    assert "Another run is using" in second.stderr
    assert all(said in log for said in ("Submitted code", "MLflow answers again", "delivered"))

    record = tracked(cluster, out)
    assert (record["run"]["info"]["status"], sorted(record["steps"])) == ("FINISHED", list(range(2, 105, 2)))
    assert record["found"]["boxes"]
    stored = "".join(cluster.run("python", "-c", READ, f"{out}/{name}").stdout for name in ("config.yaml", "run.json"))
    assert not any(secret in log + stored + json.dumps(record) for secret in cluster.secrets.values())
    wait_for(
        lambda: (
            not any(
                cluster.processes(node, name)
                for node in ("head", "worker")
                for name in ("ray::Train", "ray::RayTrain", "ray::Channel")
            )
        ),
        60,
    )


def test_a_sweep_without_target_labels(cluster):
    log = submit(cluster, "sweep", "ht-beta", "--trials", "2", *DATA, "--out", f"{BUCKET}/runs/sweep", *TINY)
    assert "No target label had a say" in log
    record = tracked(cluster, f"{BUCKET}/runs/sweep")
    assert record["children"] == ["FINISHED"] * 2
    assert record["found"]["boxes"]
    logs = [file for node in ("head", "worker") for file in cluster.disk_of(node).glob("ray/session_2*/logs/*.*")]
    assert len(logs) > 20
    assert [
        file.name for file in logs for secret in cluster.secrets.values() if secret.encode() in file.read_bytes()
    ] == []

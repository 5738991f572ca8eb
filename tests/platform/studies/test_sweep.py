"""One real sweep, killed and started again, and one real comparison."""

import csv
import json
import subprocess
import time
from types import SimpleNamespace

import psutil
import pytest

import crossteach
from browser import browsing, read_report, serving
from commands import CROSSTEACH, TINY, assert_gone, run, watched
from user_files import text

# The second trial diverges. The last two learn nothing, and so fall behind the first.
SPACE = "adapt.lr: [1e30, 1e-9, 2e-9]\n"
SHORT = [*TINY, "burn_in.steps=15", "burn_in.lr=5e-3", "adapt.lr=5e-3", "adapt.steps=120", "run.log_every=10"]


def trials_of(out):
    return json.loads((out / "study.json").read_text())["trials"] if (out / "study.json").exists() else []


@pytest.fixture(scope="module")
def swept(scenes, tmp_path_factory):
    cwd = tmp_path_factory.mktemp("typed-here")
    (cwd / "data").symlink_to(scenes)
    text(cwd / "rates.yaml", SPACE)
    data = ["--source", "data/source.json", "--target", "data/source", "--target-val", "data/val.json"]
    words = [
        "sweep",
        "rates.yaml",
        *data,
        "--out",
        "runs/s",
        "--asha",
        "--concurrency",
        "1",
        "--objective",
        "target-ap50",
        "--seed",
        "7",
        *SHORT,
    ]
    out = cwd / "runs" / "s"
    first = psutil.Popen([CROSSTEACH, *words], cwd=cwd, stderr=subprocess.DEVNULL)
    while not (out / "trials" / "trial-001" / "config.yaml").exists():  # the second trial then knows its MLflow run
        assert first.poll() is None
        time.sleep(0.1)
    family = first.children(recursive=True)
    first.kill()
    assert_gone(family)
    before = trials_of(out)
    with watched(tmp_path_factory.mktemp("trace")) as program:
        done = run(*words, cwd=cwd, program=program)
    return SimpleNamespace(
        cwd=cwd, out=out, words=words, before=before, done=done, result=json.loads((out / "result.json").read_text())
    )


def test_the_ranking_and_its_files(swept):
    states = {trial["values"]["adapt.lr"]: trial["state"] for trial in swept.result["trials"]}
    assert states == {5e-3: "finished", 1e30: "failed", 1e-9: "stopped", 2e-9: "stopped"}
    assert swept.result["best"] == "trial-000"
    for said in ("(defaults)", "Chosen with target labels", "trial-001 failed: Stopped at adapt step"):
        assert said in swept.done.stdout
    rows = list(csv.DictReader((swept.out / "trials.csv").open()))
    assert [(row["rank"], row["chosen_by"]) for row in rows] == [(str(n), "target-ap50") for n in (1, 2, 3, 4)]
    scores = crossteach.evaluate(swept.out, swept.cwd / "data" / "val.json")
    assert scores["ap50"] == pytest.approx(float(rows[0]["objective"]), abs=0.5)
    assert sorted(path.name for path in swept.cwd.iterdir()) == ["data", "rates.yaml", "runs"]
    assert not list(swept.cwd.rglob("mlruns"))


def test_the_best_configuration_is_that_trials_and_train_takes_it(swept):
    assert (
        "holds this run, finished"
        in run("train", swept.out / "best.yaml", "--out", swept.out / "trials" / "trial-000").stderr
    )


def test_a_killed_sweep_repeats_no_finished_trial_and_all_share_one_burn_in(swept):
    assert len(swept.before) < 4 or "unfinished" in [trial["state"] for trial in swept.before]
    assert "trial-000 starts" not in swept.done.stderr
    histories = [json.loads(file.read_text())["events"] for file in swept.out.glob("trials/*/history.json")]
    assert sum(any(event.get("stage") == "burn_in" for event in events) for events in histories) == 1
    assert "objective was target-ap50" in run(*swept.words, "--objective", "label-free", cwd=swept.cwd, status=2).stderr


def children(store, run_id):
    parent = store.get_run(run_id)
    return parent, store.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{run_id}'")


def test_mlflow_has_one_run_for_each_trial_and_none_still_running(swept, store):
    parent, runs = children(store, swept.result["run_id"])
    statuses = {float(each.data.params["adapt.lr"]): each.info.status for each in runs}
    assert (len(runs), parent.info.status) == (4, "FINISHED")
    assert statuses == {5e-3: "FINISHED", 1e30: "FAILED", 1e-9: "FINISHED", 2e-9: "FINISHED"}
    assert {"model", "best.yaml", "report.html"} <= {file.path for file in store.list_artifacts(parent.info.run_id)}


def test_the_mlflow_ui_compares_the_trials(swept, store):
    parent, runs = children(store, swept.result["run_id"])
    ids = json.dumps([each.info.run_id for each in runs if each.info.status == "FINISHED"])
    experiments = f'experiments=["{parent.info.experiment_id}"]'
    with serving(CROSSTEACH, "ui") as address, browsing() as seen:
        page = seen.page
        page.goto(f"{address}/#/compare-runs?runs={ids}&{experiments}")
        row = page.locator("tr", has=page.get_by_text("adapt.lr", exact=True))
        row.wait_for()
        assert all(value in row.inner_text() for value in ("0.005", "1e-09", "2e-09"))
        curve = '"teacher%2Ftarget_val%2Fap50"'  # its link is in a table that draws only the rows in view
        page.goto(f"{address}/#/metric?runs={ids}&metric={curve}&{experiments}&plot_metric_keys=[{curve}]&x_axis=step")
        page.locator(".scatterlayer .trace").nth(5).wait_for(state="attached")
        assert page.locator(".scatterlayer .trace").count() == 2 * 3  # each curve as it is, and smoothed
        assert seen.outside == []


def test_the_sweeps_report(swept):
    page = read_report(swept.out / "report.html")
    assert all(
        said in page for said in ("No setting clearly beat the defaults", "Chosen with target labels", "best.yaml")
    )


def test_a_comparison_has_its_baselines_reuses_runs_and_flags_a_mismatch(swept, scenes, store, tmp_path):
    data = ["--source", scenes / "source.json", "--target", scenes / "hazy.json", "--target-val", scenes / "val.json"]
    words = ["compare", "--methods", "ht", "--seeds", "1", *data, "--out", tmp_path, *TINY]
    assert run(*words).stderr.count(" starts") == 3
    again = run(*words, "--include", swept.out / "trials" / "trial-000")
    assert " starts" not in again.stderr
    names = [row["method"] for row in csv.DictReader((tmp_path / "table.csv").open())]
    assert names == ["source-only", "target_bn", "ht", "trial-000 (bridge) [mismatch]", "oracle"]
    result = json.loads((tmp_path / "result.json").read_text())
    [flag] = result["warnings"]
    assert "burn_in.steps is 15, not 4" in flag
    assert "the target data" in flag
    assert all("Mismatch" in (tmp_path / name).read_text() for name in ("table.md", "table.tex"))
    assert "Mismatch" in read_report(tmp_path / "report.html")
    assert len(children(store, result["run_id"])[1]) == 3

"""The package as users get it, used from outside the checkout."""

import json
import os
import shutil
import sys
import sysconfig
import venv

import pytest
from PIL import Image

from commands import CROSSTEACH, ROOT, TINY, run


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_works(way, given, tmp_path):
    if way == "wheel":
        run("--wheel", "--no-isolation", "--outdir", tmp_path, ROOT, program=[sys.executable, "-m", "build"])
        [package] = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists() and shutil.which("git"):
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
    # A new environment that borrows this one's libraries, but not its editable crossteach.
    venv.create(env := tmp_path / "env")
    (next(env.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python = [env / "bin" / "python"]
    run("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", package, program=python)
    where = run(
        "-c",
        "import crossteach as a, crossteach_trainers as b; print(a.__file__, b.__file__)",
        program=python,
        cwd=tmp_path,
    )
    assert where.stdout.count(str(env)) == 2

    installed = [env / "bin" / "crossteach"]
    assert "vgg16" in run("recipes", "ht-foggy", program=installed, cwd=tmp_path).stdout
    if way == "git":  # pip builds the same wheel, but from committed files alone
        run("train", *given, "--out", "run", "--weights", "yolo11n.yaml", *TINY, program=installed, cwd=tmp_path)
        assert json.loads((tmp_path / "run" / "result.json").read_text())["detector"] == "yolo"


def test_the_demo_adapts_and_draws(tmp_path):
    # Beside another test, two threads take far longer than one.
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))] if shutil.which("taskset") else []
    done = run("demo", "--out", tmp_path, program=[*one_core, CROSSTEACH])
    scores = {
        row: value["target_val"]["ap50"]
        for row, value in json.loads((tmp_path / "result.json").read_text()).items()
        if row in ("burn_in", "target_bn", "final")
    }
    assert scores["final"] > max(scores["burn_in"] + 10, scores["target_bn"] + 3)
    assert Image.open(done.stdout.rpartition("Before and after: ")[2].strip()).width > 1500


def test_the_configuration_page_is_current():
    assert (
        run(ROOT / "docs" / "configuration.py", program=[sys.executable]).stdout
        == (ROOT / "docs" / "configuration.md").read_text()
    )

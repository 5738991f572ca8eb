"""Running `crossteach` as a user does."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CROSSTEACH = str(Path(sys.executable).with_name("crossteach"))
TINY = [
    *("model.backbone=test_resnet", "model.pretrained=false", "model.width=16", "data.size=64", "data.batch=4"),
    *("burn_in.steps=4", "adapt.steps=4", "run.log_every=2", "run.device=cpu"),
]


def run(*words, status=0, program=(CROSSTEACH,), cwd=None, env=None):
    command = [*map(str, program), *map(str, words)]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env={**os.environ, **(env or {})}, timeout=900
    )
    assert done.returncode == status, done.stderr
    return done

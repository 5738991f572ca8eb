"""Running `crossteach` as a user does."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
CROSSTEACH = str(Path(sys.executable).with_name("crossteach"))
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
STRACE = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-e", "signal=none"]
TINY = [
    *("model.backbone=test_resnet", "model.pretrained=false", "model.width=16", "data.size=64", "data.batch=4"),
    *("burn_in.steps=4", "adapt.steps=4", "run.log_every=2", "run.device=cpu"),
    "run.threads=1",  # beside another test, two take far longer
]


def run(*words, status=0, program=(CROSSTEACH,), cwd=None, env=None):
    command = [*map(str, program), *map(str, words)]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env={**os.environ, **(env or {})}, timeout=900
    )
    assert done.returncode == status, done.stderr
    return done


def assert_gone(processes):
    assert [
        process for process in psutil.wait_procs(processes, 20)[1] if process.status() != psutil.STATUS_ZOMBIE
    ] == []


@contextmanager
def watched(folder):
    """Yields a program to run in place of `crossteach`. With strace at hand, it must keep to loopback."""
    if not shutil.which("strace"):
        yield [CROSSTEACH]
        return
    yield [*STRACE, "-o", folder / "calls", CROSSTEACH]
    addresses = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]*)"', (folder / "calls").read_text())
    assert addresses
    assert set(addresses) <= LOOPBACK

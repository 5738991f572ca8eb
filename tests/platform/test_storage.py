"""What the cluster test does not reach: the node's cache of shards, addresses, and a run that was killed outright."""

import subprocess
import sys
from dataclasses import dataclass

import pytest
from pyarrow import fs

import crossteach
from crossteach.console import without_secrets
from crossteach.tracking import Tracker
from crossteach_trainers.data import node_cache
from crossteach_trainers.remote import Remote, locate


@dataclass(frozen=True)
class OnDisk(Remote):
    _fs = fs.LocalFileSystem()


def test_a_node_keeps_the_shards_used_last_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSTEACH_HOME", str(tmp_path))
    monkeypatch.setenv(node_cache.LIMIT_VARIABLE, "250e-9")
    for name in "abc":
        (tmp_path / name).write_bytes(100 * name.encode())
    a, b, c = (OnDisk(str(tmp_path / name)) for name in "abc")
    with pytest.raises(crossteach.UserError, match=f"Raise {node_cache.LIMIT_VARIABLE}"):
        node_cache.fetch([a, b, c])
    node_cache.fetch([a])
    node_cache.fetch([b])
    (tmp_path / "a").unlink()  # it is not fetched again
    assert node_cache.fetch([a])[0].read_bytes() == 100 * b"a"
    assert sorted(file.name for file in node_cache.fetch([c])[0].parent.iterdir()) == ["a", "c"]


def test_no_message_repeats_a_credential(monkeypatch):
    with pytest.raises(crossteach.UserError, match="AWS_SECRET_ACCESS_KEY") as refusal:
        locate("s3://key:hunter2hunter2@bucket/run")
    assert "hunter2" not in str(refusal.value)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "abcdefgh123")
    assert without_secrets("at https://me:p@ss@host/api with abcdefgh123") == "at https://host/api with ***"


def test_a_run_that_was_killed_outright_is_ended_by_the_next(store):
    script = "import os; from crossteach.tracking import Tracker; t = Tracker('lost', None); t._courier.finish(9); print(t.run_id, flush=True); os._exit(9)"
    lost = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip()
    assert store.get_run(lost).info.status == "RUNNING"
    with (alive := Tracker("alive", None)).running(), Tracker("next", None).running():
        assert [store.get_run(each).info.status for each in (lost, alive.run_id)] == ["KILLED", "RUNNING"]

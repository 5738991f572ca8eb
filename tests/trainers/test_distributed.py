"""Real workers, in processes of their own, over Gloo."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from dataclasses import asdict

import numpy as np
import pytest
import torch

import distributed_cases as cases
import tiny
from crossteach_trainers.engine.events import Saved
from crossteach_trainers.engine.run import Run

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def spawn(workers, data, folder):
    multiprocessing.set_forkserver_preload(["timm"])  # so that it and torch are imported once
    processes = torch.multiprocessing.start_processes(
        cases.work, (workers, data, str(folder), LOOPBACK), workers, join=False, start_method="forkserver"
    )
    deadline = time.monotonic() + 300
    while not processes.join(1):
        if time.monotonic() > deadline:
            for process in processes.processes:
                process.kill()
            pytest.fail("the workers hang")
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(workers)]


@pytest.fixture(scope="module")
def two(data, tmp_path_factory):
    return spawn(2, data, tmp_path_factory.mktemp("two"))


@pytest.fixture(scope="module")
def one(data):
    return cases.all_cases(data)


@pytest.mark.parametrize("pair", cases.PAIRS, ids="-".join)
def test_two_workers_give_the_gradients_thresholds_and_schedule_of_one(pair, one, two):
    assert tiny.same(two[0][pair]["state"], two[1][pair]["state"])
    torch.testing.assert_close(two[0][pair], one[pair], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("detector", cases.DETECTORS)
def test_a_worker_without_boxes_or_pseudo_labels_keeps_step(detector, two):
    assert [worker[detector]["pseudo_labels"] > 0 for worker in two] == [True, False]
    assert tiny.same(two[0][detector]["state"], two[1][detector]["state"])


def test_a_step_that_is_bad_on_one_worker_is_skipped_on_all(two):
    assert [worker["nan"] for worker in two] == [[("source/class", True), (None, False)]] * 2


def test_each_image_is_scored_once(one, two):
    for worker in two:
        assert len(worker["found"]) == 12
        for ours, alone in zip(worker["found"], one["found"], strict=True):
            np.testing.assert_array_equal(ours.xyxy, alone.xyxy)


def test_two_workers_resume_bit_for_bit(two):
    assert tiny.same(*two[0]["resumed"])


def test_three_workers_resume_bit_for_bit(data, tmp_path):
    """From three on, the order of a sum matters."""
    assert tiny.same(*spawn(3, data, tmp_path)[0]["resumed"])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=tiny.needs_gpu)])
def test_a_job_resumes_under_torchrun_with_another_number_of_workers(device, data, tmp_path):
    job = tiny.job(data, tmp_path, {"run.device": device})
    next(event for event in Run(job).events() if isinstance(event, Saved) and event.step == 6)
    (tmp_path / "job.json").write_text(json.dumps(asdict(job)))
    workers = min(2, torch.cuda.device_count()) if device == "cuda" else 2
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK}
    command = [*torchrun, f"--nproc-per-node={workers}", "-m", "crossteach_trainers", tmp_path / "job.json"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "Resuming adapt after its step 2" in done.stdout
    assert json.loads(done.stdout.splitlines()[-1])["event"] == "Delivered"
    assert (tmp_path / "model.safetensors").exists()

"""The fault drill: one two-worker run suffers every fault in turn, and must end with an undisturbed run's weights.

python benchmarks/faults.py        (see two_nodes.py for what it needs)
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from crossteach.scenes import write_scenes
from crossteach_trainers.files import atomic
from crossteach_trainers.remote import Location, locate
from two_nodes import ADDRESSES, BUCKET, Cluster, two_nodes, wait_for

EVERY, STEPS = 20, 700
SETTINGS = (
    "--source source.json --target hazy --method vt --workers 2 model.backbone=test_resnet model.pretrained=false "
    f"model.width=16 data.size=64 data.batch=4 burn_in.steps=50 adapt.steps={STEPS} run.checkpoint_every={EVERY}"
)
NODES = ("head", "worker")
CUT_SECONDS = 20


class Drill:
    """Each fault returns once it has been put right."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster, self.out, self.log = cluster, locate(f"{BUCKET}/{name}"), cluster.folder / f"{name}.txt"
        self.submit()

    def submit(self) -> None:
        with self.log.open("a") as log:
            command = self.cluster.job("train", "--out", str(self.out), *SETTINGS.split())
            self.job = subprocess.Popen(
                command, cwd=self.cluster.project, stdout=log, stderr=log, env={**os.environ, "PYTHONUNBUFFERED": "1"}
            )

    def checkpoints(self) -> list[Location]:
        return sorted((self.out / "checkpoints").glob("adapt-*"), key=str)

    def step(self) -> int:
        return max((int(re.findall(r"\d+", file.name)[0]) for file in self.checkpoints()), default=0)

    def workers(self) -> list[psutil.Process]:
        return [process for node in NODES for process in self.cluster.processes(node, "RayTrainWorker")]

    def ended(self, saying: str = "") -> None:
        self.job.wait(300)
        wait_for(lambda: not self.workers(), 60)
        if saying not in self.log.read_text():
            raise AssertionError(f"The job did not say {saying!r}.")

    def kill_a_worker(self) -> None:
        self.workers()[-1].kill()

    def kill_a_node(self) -> None:
        self.cluster.stop("worker")
        self.cluster.start("worker")

    def kill_the_driver(self) -> None:
        self.cluster.processes("head", "bin/crossteach train")[-1].kill()
        self.ended()

    def kill_in_the_middle_of_a_checkpoint(self) -> None:
        """A checkpoint is written to the node's disk, and then uploaded."""
        disks = {worker: Path(f"/proc/{worker.pid}/root{self.cluster.disk}") for worker in self.workers()}
        while self.job.poll() is None:
            for worker, disk in disks.items():
                with suppress(OSError):
                    for file in disk.glob("tmp*/adapt-*"):
                        worker.suspend()
                        time.sleep(3)
                        if file.exists():  # so it is not the driver's copy for MLflow
                            return worker.kill()
                        worker.resume()
            time.sleep(0.005)
        return None

    def cut_the_network(self) -> None:
        self.cluster.ip("hub", "link set worker down")
        time.sleep(CUT_SECONDS)
        self.cluster.ip("hub", "link set worker up")

    def stop_mlflow(self) -> None:
        self.cluster.stop("mlflow")
        wait_for(lambda: "MLflow does not answer" in self.log.read_text())
        self.cluster.start("mlflow")
        wait_for(lambda: self.cluster.answers(f"{ADDRESSES['hub']}:5000/health"))

    def stop_s3(self) -> None:
        self.cluster.stop("s3")
        self.ended("Error: ")
        self.cluster.start("s3")
        wait_for(self._storage_is_back)

    def _storage_is_back(self) -> bool:
        with suppress(OSError):
            return bool((self.out / "run.json").read_bytes())
        return False

    def fill_the_disk(self) -> None:
        fillers = [self.cluster.disk_of(node) / "filler" for node in NODES]
        for filler in fillers:
            with suppress(OSError), filler.open("wb", buffering=0) as file:
                while file.write(bytes(1 << 20)):
                    pass
        self.ended("A disk is full")
        for filler in fillers:
            filler.unlink()

    def stop_the_job_and_corrupt_the_newest_checkpoint(self) -> None:
        self.cluster.run("ray", "job", "stop", re.findall(r"raysubmit_\w+", self.log.read_text())[-1])
        self.ended("Stopping at a checkpoint")
        content = bytearray((newest := self.checkpoints()[-1]).read_bytes())
        content[-len(content) // 3] ^= 0x10
        with atomic(newest) as scratch:
            scratch.write_bytes(content)

    def suffer(self, fault: Callable[["Drill"], None]) -> str:
        fault(self)
        mended, step, stopped = time.monotonic(), self.step(), self.job.poll() is not None
        if stopped:
            self.submit()
        wait_for(lambda: self.step() > step + EVERY or self.job.poll() is not None, 400)  # one may have been under way
        if self.job.poll() is not None:
            raise AssertionError(f"The run ended after {fault.__name__}.")
        outcome = "Stops, and the same command resumes it" if stopped else "Goes on"
        return f"| {fault.__name__.replace('_', ' ').capitalize()} | {outcome} | {time.monotonic() - mended:.0f} |"

    def weights(self) -> str:
        from crossteach_trainers.detectors.store import load_model, weights_hash

        self.ended("succeeded")
        return weights_hash(load_model(self.out / "model.safetensors").detector) + weights_hash(
            load_model(
                final if (final := self.out / "final.safetensors").exists() else self.out / "model.safetensors"
            ).detector
        )


FAULTS = (
    *(Drill.kill_a_worker, Drill.kill_in_the_middle_of_a_checkpoint, Drill.kill_a_node, Drill.cut_the_network),
    *(Drill.kill_the_driver, Drill.stop_s3, Drill.fill_the_disk, Drill.stop_the_job_and_corrupt_the_newest_checkpoint),
    Drill.stop_mlflow,
)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with two_nodes() as cluster, Path(f"/run/netns/{cluster.prefix}hub").open() as hub:
        if ctypes.CDLL(None).setns(hub.fileno(), 0):
            raise OSError("Could not join the hub's network.")
        os.environ.update(cluster.env)
        for seed, name in enumerate(("source", "hazy")):
            write_scenes(cluster.project, name, 60, 80, name == "hazy", seed)
        drill = Drill(cluster, "disturbed")
        try:
            wait_for(drill.step)
            print("| Fault | The run | Seconds to recover |\n|---|---|--:|")
            for fault in FAULTS:
                print(drill.suffer(fault), flush=True)
            disturbed = drill.weights()
        finally:
            print(drill.log.read_text(), file=sys.stderr)
        if disturbed != Drill(cluster, "calm").weights():
            sys.exit("The weights differ from an undisturbed run's.")
        print("\nThe weights equal an undisturbed run's, bit for bit.")


if __name__ == "__main__":
    main()

"""A cluster on one Linux machine, for the cluster test and the fault drill. It needs root, iproute2 and SeaweedFS.

Two Ray nodes and a hub, with S3 and MLflow, each have their own network namespace and no route out. Each node has its
own disk, and its own process namespace, so that it can vanish whole.
"""

import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
ADDRESSES = {"hub": "10.77.0.1", "head": "10.77.0.2", "worker": "10.77.0.3"}
PATH = os.pathsep.join([str(Path(sys.executable).parent), str(ROOT / ".tools" / "bin"), os.environ["PATH"]])
BUCKET = "s3://crossteach"
Word = str | Path


def possible() -> bool:
    return (
        sys.platform == "linux" and os.geteuid() == 0 and all(shutil.which(tool, path=PATH) for tool in ("ip", "weed"))
    )


def wait_for(condition: Callable[[], object], seconds: float = 240) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not come true")
        time.sleep(0.2)


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder, self.prefix = folder, f"ct{secrets.token_hex(3)}"
        self.disk = folder / "disk"  # another one on each node
        self.project = folder / "project"  # what `ray job submit` sends
        self.running: dict[str, psutil.Popen] = {}
        self.secrets = {
            name: secrets.token_hex(16)
            for name in ("AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD", "RAY_AUTH_TOKEN")
        }
        self.env = {
            **self.secrets,
            **{"PATH": PATH, "HOME": str(self.disk), "TMPDIR": str(self.disk), "LANG": "C.UTF-8"},
            **{"AWS_ACCESS_KEY_ID": "crossteach", "AWS_ENDPOINT_URL": f"http://{ADDRESSES['hub']}:8333"},
            **{"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true", "GLOO_SOCKET_IFNAME": "eth0"},
            **{"MLFLOW_TRACKING_URI": f"http://{ADDRESSES['hub']}:5000", "MLFLOW_TRACKING_USERNAME": "admin"},
            **{"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "RAY_AUTH_MODE": "token"},
            **{"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "", "RAY_worker_niceness": "0"},
            "RAY_API_SERVER_ADDRESS": f"http://{ADDRESSES['head']}:8265",
        }

    def ip(self, host: str, words: str) -> None:
        subprocess.run(["ip", "-n", self.prefix + host, *words.split()], check=True)

    def connect(self) -> None:
        for host in ADDRESSES:
            subprocess.run(["ip", "netns", "add", self.prefix + host], check=True)
        self.ip("hub", "link add eth0 type bridge")
        for host, address in ADDRESSES.items():
            if host != "hub":
                self.ip("hub", f"link add {host} master eth0 up type veth peer name eth0 netns {self.prefix}{host}")
            for words in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                self.ip(host, words)

    def _spawn(self, name: str, host: str, script: str, env: dict[str, str]) -> None:
        apart = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script]
        with (self.folder / f"{name}.log").open("ab") as log:
            command = ["ip", "netns", "exec", self.prefix + host, *apart]
            self.running[name] = psutil.Popen(command, env=env, cwd=self.folder, stdout=log, stderr=log)

    def start(self, name: str) -> None:
        """`s3`, `mlflow`, `head` or `worker`."""
        hub, head, env = ADDRESSES["hub"], ADDRESSES["head"], dict(self.env)
        if name == "s3":
            inner = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.volumeSizeLimitMB=128 -volume.max=60"
            self._spawn(name, "hub", f"weed server -dir=. {inner} -s3 -s3.ip.bind={hub} -s3.port.iceberg=0", env)
            wait_for(lambda: self.answers(f"{hub}:8333/healthz"))
        elif name == "mlflow":
            env |= {
                "MLFLOW_BACKEND_STORE_URI": f"sqlite:///{self.folder}/mlflow.db",
                "MLFLOW_ARTIFACTS_DESTINATION": f"{BUCKET}/mlflow",
            }
            env |= dict.fromkeys(
                ("MLFLOW_AUTH_ADMIN_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY"), env["MLFLOW_TRACKING_PASSWORD"]
            )
            self._spawn(name, "hub", f"python {shlex.quote(str(ROOT / 'deploy/mlflow_server.py'))} --host {hub}", env)
        else:
            if name == "worker":  # it gets no credentials but Ray's
                env = {key: value for key, value in env.items() if not key.startswith(("AWS_", "MLFLOW_TRACKING"))}
                env["AWS_EC2_METADATA_DISABLED"] = "true"
            role = f"--head --dashboard-host {head}" if name == "head" else f"--address {head}:6379"
            # The file keeps a head from probing the cloud providers' metadata addresses.
            disk = f"mount -t tmpfs -o size=1g disk {self.disk} && echo '{{}}' > {self.disk}/ray_bootstrap_config.yaml"
            hidden = f"mount -t tmpfs none {self.project} && mount --mkdir -t tmpfs logs {self.disk}/ray"
            options = f"--node-ip-address {ADDRESSES[name]} --num-cpus 1 --object-store-memory 100000000"
            self._spawn(name, name, f"{disk} && {hidden} && ray start --block {role} {options}", env)

    def stop(self, name: str) -> None:
        """As if its power were cut."""
        family = self.processes(name)
        self.running.pop(name).kill()
        wait_for(lambda: not any(_alive(process) for process in family))

    def processes(self, name: str, mentioning: str = "") -> list[psutil.Process]:
        found = []
        for process in self.running[name].children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] * (_alive(process) and mentioning in " ".join(process.cmdline()))
        return found

    def disk_of(self, node: str) -> Path:
        return Path(f"/proc/{self.processes(node, 'raylet/raylet')[0].pid}/root{self.disk}")

    def command(self, *words: Word) -> list[str]:
        """On the hub, where the user sits."""
        return ["ip", "netns", "exec", f"{self.prefix}hub", *map(str, words)]

    def run(self, *words: Word) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            self.command(*words), env=self.env, cwd=self.project, capture_output=True, text=True, timeout=900
        )

    def answers(self, address: str) -> bool:
        script = f"import urllib.request as r; r.urlopen('http://{address}', timeout=3)"
        return self.run("python", "-S", "-c", script).returncode == 0

    def job(self, *words: Word) -> list[str]:
        """The command that submits `crossteach` with these words."""
        return [
            "ray",
            "job",
            "submit",
            "--working-dir",
            ".",
            "--runtime-env",
            "deploy/runtime-env.yaml",
            "--",
            "crossteach",
            *map(str, words),
        ]


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def two_nodes() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="ct", dir="/tmp") as folder:  # Ray's sockets need a short path
        cluster = Cluster(Path(folder))
        cluster.disk.mkdir()
        for part in ("platform", "trainers", "search_spaces", "deploy"):
            shutil.copytree(ROOT / part, cluster.project / part, ignore=shutil.ignore_patterns("__pycache__", ".env"))
        try:
            cluster.connect()
            for name in ("head", "s3", "mlflow"):
                cluster.start(name)
            wait_for(lambda: cluster.answers(f"{ADDRESSES['head']}:8265/api/authentication_mode"))
            cluster.start("worker")
            wait_for(
                lambda: (
                    cluster.answers(f"{ADDRESSES['hub']}:5000/health") and cluster.processes("worker", "DashboardAgent")
                )
            )
            yield cluster
        except TimeoutError:
            for log in Path(folder).glob("*.log"):
                print(log.name, log.read_text()[-2000:], file=sys.stderr)
            raise
        finally:
            for name in list(cluster.running):
                cluster.stop(name)
            for host in ADDRESSES:
                subprocess.run(["ip", "netns", "delete", cluster.prefix + host], check=False)

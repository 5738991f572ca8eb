"""The bytes that a worker sends in an adaptation step: python benchmarks/traffic.py SCRATCH

Two workers run on the CPU, in a network namespace of their own, whose loopback counts what they send. It needs root.
Small images will do, since only gradients and statistics travel.
"""

import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import psutil

from crossteach.planning import make_plan
from crossteach.scenes import write_scenes
from crossteach.settings import RECIPES, from_file

STEPS = 5
CASES = {
    "`ht` on `fcos`, at the CPU's sizes": {"method": "ht"},
    "`ht` on `fcos`, at the GPU's sizes": {**from_file(RECIPES / "default-gpu.yaml"), "method": "ht"},
    "`vt` on YOLOv5-L": {"method": "vt", "detector": "yolov5", "model.weights": "yolov5l.yaml"},
}


def main(scratch: Path) -> None:
    scenes = str(write_scenes(scratch, "scenes", 12, 64, False, 0))
    small = {"data.size": 64, "data.batch": 4, "model.pretrained": False, "burn_in.steps": 0, "adapt.steps": 2 * STEPS}
    run = {"run.device": "cpu", "run.threads": 1, "run.log_every": 1, "adapt.batch_norm": "target"}
    print("| Run | MB a step, from each of two workers |\n|---|--:|")
    for number, (title, case) in enumerate(CASES.items()):
        data = {"source.path": scenes, "target.path": scenes, "out": str(scratch / str(number))}
        (file := scratch / "job.json").write_text(json.dumps(asdict(make_plan(case, data, small, run).job)))
        launcher = f"{sys.executable} -m torch.distributed.run --master-addr 127.0.0.1 --nproc-per-node 2"
        script = f'ip link set lo up && GLOO_SOCKET_IFNAME=lo exec {launcher} -m crossteach_trainers "$0"'
        with psutil.Popen(["unshare", "--net", "sh", "-c", script, file], stdout=subprocess.PIPE, text=True) as workers:
            counters = Path(f"/proc/{workers.pid}/net/dev")
            sent = [
                int(counters.read_text().partition("lo:")[2].split()[0])
                for line in workers.stdout
                if '"Progress"' in line
            ]
        print(f"| {title} | {(sent[-1] - sent[-1 - STEPS]) / STEPS / 2 / 1e6:.1f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

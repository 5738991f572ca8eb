"""crossteach beside its peers: python benchmarks/speed SCRATCH [--device cuda] [--only WORD] [--vt-release COMMAND]

Each contestant runs in a process of its own, and they take turns.
"""

import argparse
import importlib
import json
import math
import os
import resource
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import parts
from workload import Workload

SIZES = {
    "cpu": {"tuned": (320, 5, 7), "other": (416, 80, 200)},
    "cuda": {"tuned": (640, 5, 7), "other": (800, 80, 200)},
}
VT = {"cpu": "vt/yolov5/yolov5n", "cuda": "vt/yolov5/yolov5l"}


class Row(NamedTuple):
    title: str
    ours: str  # module.function and its arguments
    theirs: str
    all_cores: bool = False


class Result(NamedTuple):
    seconds: list[float]
    megabytes: float  # at the peak


def rows(device: str, vt_release: str | None) -> list[Row]:
    vt = VT[device]
    on_a_cpu = [
        Row("`crossteach train`, against its loop alone", "ours.command ht/fcos", "ours.loop ht/fcos"),
        Row("Two workers, against one", "ours.workers ht/fcos 2", "ours.workers ht/fcos 1"),
    ]
    return [
        *(
            [Row("`vt` on YOLOv5, against VT's release", f"ours.loop {vt}", f"outside {vt_release}")]
            if vt_release
            else []
        ),
        Row(
            "`source-only` on YOLO11n, against Ultralytics' trainer",
            "ours.loop source-only/yolo/yolo11n",
            "peers.ultralytics_trainer",
        ),
        Row("`ht` on `fcos`, against torchvision", "ours.loop ht/fcos", "peers.torchvision_pair fcos"),
        Row(
            "`vt` on `faster-rcnn`, against torchvision",
            "ours.loop vt/faster-rcnn",
            "peers.torchvision_pair faster-rcnn",
        ),
        Row("`ht` on `fcos`, against its bare passes", "ours.loop ht/fcos", "ours.bare ht/fcos"),
        Row("`vt` on YOLOv5, against its bare passes", f"ours.loop {vt}", f"ours.bare {vt}"),
        *(on_a_cpu if device == "cpu" else []),
        Row("`predict`, against Ultralytics", "commands.predict", "commands.ultralytics predict", True),
        Row("`evaluate`, against Ultralytics' `val`", "commands.evaluate", "commands.ultralytics val", True),
    ]


def measure(work: Workload, contestant: str) -> Result:
    name, *words = shlex.split(contestant)
    command = words if name == "outside" else [sys.executable, str(Path(__file__).parent), "contestant", name, *words]
    env = {**os.environ, "OMP_NUM_THREADS": str(work.threads)}
    done = subprocess.run([*command, work.as_argument()], capture_output=True, text=True, env=env)
    if done.returncode:
        print(f"{contestant} failed:\n{done.stderr[-3000:]}", file=sys.stderr)
        return Result([math.nan], math.nan)
    return Result(*json.loads(done.stdout.splitlines()[-1]))


def print_row(row: Row, rounds: list[dict[str, Result]]) -> None:
    """The range is that of the rounds. With one, it is from the slowest and the fastest time of each side."""
    ours, theirs = ([results[name] for results in rounds] for name in (row.ours, row.theirs))
    ratios = [median(other.seconds) / median(own.seconds) for own, other in zip(ours, theirs, strict=True)]
    bounds = ratios if len(rounds) > 1 else [other / own for own in ours[0].seconds for other in theirs[0].seconds]
    times = (f"{median(median(each.seconds) for each in side):.3f}" for side in (ours, theirs))
    peaks = (f"{median(each.megabytes for each in side):,.0f}" for side in (ours, theirs))
    cells = [row.title, *times, f"{median(ratios):.2f}", f"{min(bounds):.2f} to {max(bounds):.2f}", *peaks]
    print(f"| {' | '.join(cells)} |", flush=True)


def contestant(name: str, *words: str) -> None:
    """Prints what an outside contestant must: [[seconds, …], peak megabytes]."""
    module, function = name.split(".")
    work = Workload(**json.loads(words[-1]))
    seconds = getattr(importlib.import_module(module), function)(work, *words[:-1])
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 1024
    if work.device == "cuda" and "torch" in sys.modules:
        peak = sys.modules["torch"].cuda.max_memory_reserved() / 2**20
    print("\n" + json.dumps([seconds, peak]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--device", choices=SIZES, default="cpu")
    parser.add_argument("--sizes", choices=SIZES["cpu"], nargs="+", default=list(SIZES["cpu"]))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=8, help="that are timed in a turn, at least")
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose title has one of these")
    parser.add_argument("--vt-release", help="a command that times it, as `contestant` here does")
    given = parser.parse_args()
    scratch, cores = given.scratch.resolve(), len(os.sched_getaffinity(0))
    os.environ.update(
        CROSSTEACH_HOME=str(scratch / "home"),
        GLOO_SOCKET_IFNAME="lo",
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLO_CONFIG_DIR=str(scratch),
    )
    (scratch / "Ultralytics").mkdir(parents=True, exist_ok=True)
    (scratch / "Ultralytics" / "Arial.ttf").touch()  # or it would be downloaded, for plots that are not drawn

    for sizes in given.sizes:
        work = Workload(str(scratch), *SIZES[given.device][sizes], given.device, steps=given.steps)
        work = replace(work, threads=min(cores, 8), batch=16) if given.device == "cuda" else work
        work.write_data(train=2048 if given.device == "cuda" else 128, val=8)
        print(f"\n{work.size} pixels, {work.classes} classes, {work.boxes} boxes an image:\n")
        print("| Work | Ours, s | Theirs, s | Ratio | Its range | Ours, MB | Theirs, MB |\n|---|" + "--:|" * 6)
        wanted = [row for row in rows(given.device, given.vt_release) if any(word in row.title for word in given.only)]
        for own, all_cores in ((work, False), (replace(work, threads=cores), True)):
            group = [row for row in wanted if row.all_cores == all_cores]
            if group and all_cores:
                measure(own, "commands.prepare")
            names = dict.fromkeys(name for row in group for name in (row.ours, row.theirs))
            rounds = [{name: measure(own, name) for name in names} for _ in range(given.rounds)]
            for row in group:
                print_row(row, rounds)
        if any(word in "profile" for word in given.only):
            spent, _ = measure(work, f"parts.seconds {VT[given.device]}")
            print("\n" + "; ".join(f"{name} {1000 * s:.1f} ms" for name, s in zip(parts.NAMES, spent, strict=False)))
        if given.device == "cpu" and any(word in "first step" for word in given.only):
            [seconds], _ = measure(work, "commands.first_step")
            print(f"\nThe first step ends {seconds:.1f} s after the command.", flush=True)


if __name__ == "__main__":
    contestant(*sys.argv[2:]) if sys.argv[1:2] == ["contestant"] else main()

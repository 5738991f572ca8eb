"""crossteach beside its peers: python benchmarks/speed SCRATCH [--device cuda] [--only WORD] [--vt-release COMMAND]

Each contestant runs in a process of its own, and the two of a row take turns.
"""

import argparse
import importlib
import json
import os
import resource
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from workload import Workload

SIZES = {
    "cpu": {"tuned": (320, 5, 7), "other": (416, 80, 200)},
    "cuda": {"tuned": (640, 5, 7), "other": (800, 80, 200)},
}


class Row(NamedTuple):
    title: str
    ours: str  # module.function and its arguments
    theirs: str
    all_cores: bool = False


def rows(device: str, vt_release: str | None) -> list[Row]:
    vt = "vt/yolov5/yolov5n" if device == "cpu" else "vt/yolov5/yolov5l"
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
        Row("`crossteach train`, against its loop alone", "ours.command ht/fcos", "ours.loop ht/fcos"),
        *([Row("Two workers, against one", "ours.workers ht/fcos 2", "ours.workers ht/fcos 1")] * (device == "cpu")),
        Row("`predict`, against Ultralytics", "commands.predict", "commands.ultralytics predict", True),
        Row("`evaluate`, against Ultralytics' `val`", "commands.evaluate", "commands.ultralytics val", True),
    ]


def measure(work: Workload, contestant: str) -> tuple[float, float]:
    """The median seconds, and the peak megabytes."""
    name, *words = shlex.split(contestant)
    command = words if name == "outside" else [sys.executable, str(Path(__file__).parent), "contestant", name, *words]
    env = {**os.environ, "OMP_NUM_THREADS": str(work.threads)}
    done = subprocess.run([*command, work.as_argument()], capture_output=True, text=True, env=env)
    if done.returncode:
        sys.exit(f"{contestant} failed:\n{done.stderr[-3000:]}")
    seconds, megabytes = json.loads(done.stdout.splitlines()[-1])
    return median(seconds), megabytes


def contestant(name: str, *words: str) -> None:
    """Prints what an outside contestant must: [[seconds, …], peak megabytes]."""
    module, function = name.split(".")
    work = Workload(**json.loads(words[-1]))
    seconds = getattr(importlib.import_module(module), function)(work, *words[:-1])
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 1024
    if work.device == "cuda" and "torch" in sys.modules:
        peak = sys.modules["torch"].cuda.max_memory_allocated() / 2**20
    print("\n" + json.dumps([seconds, peak]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--device", choices=SIZES, default="cpu")
    parser.add_argument("--sizes", choices=SIZES["cpu"], nargs="+", default=list(SIZES["cpu"]))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=8, help="that are timed in a turn, on a CPU")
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
        work = replace(work, threads=min(cores, 8), batch=16, steps=30) if given.device == "cuda" else work
        work.write_data(train=256 if given.device == "cuda" else 128, val=8)
        print(f"\n{work.size} pixels, {work.classes} classes, {work.boxes} boxes an image:\n")
        print("| Work | Ours, s | Theirs, s | Ratio | Its range | Ours, MB | Theirs, MB |\n|---|" + "--:|" * 6)
        for row in rows(given.device, given.vt_release):
            if any(word in row.title for word in given.only):
                own = replace(work, threads=cores) if row.all_cores else work
                if row.all_cores:
                    measure(own, "commands.prepare")
                turns = [(*measure(own, row.ours), *measure(own, row.theirs)) for _ in range(given.rounds)]
                ours, our_peak, theirs, their_peak = map(median, zip(*turns, strict=True))
                ratios = [turn[2] / turn[0] for turn in turns]
                spread = f"{median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f}"
                print(
                    f"| {row.title} | {ours:.3f} | {theirs:.3f} | {spread} | {our_peak:,.0f} | {their_peak:,.0f} |",
                    flush=True,
                )
        if any(word in "first step" for word in given.only):
            print(
                f"\nThe first step ends {measure(work, 'commands.first_step')[0]:.1f} s after the command.", flush=True
            )


if __name__ == "__main__":
    contestant(*sys.argv[2:]) if sys.argv[1:2] == ["contestant"] else main()

"""crossteach's contestants. Each returns the seconds of its steps."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from workload import WARM_UP, Workload

from crossteach_trainers.engine.job import Job


def settings(work: Workload, case: str, out: str) -> dict[str, Any]:
    """`case` is METHOD/DETECTOR or METHOD/DETECTOR/ARCHITECTURE. The networks are untrained, and nothing is frozen."""
    method, detector, *network = case.split("/")
    return {
        **{"source.path": str(work.data / "data.yaml"), "target.path": str(work.data / "images" / "train"), "out": out},
        **{"method": method, "detector": detector, "model.pretrained": False},
        **({"model.weights": f"{network[0]}.yaml"} if network else {}),
        **{"data.size": work.size, "data.batch": work.batch, "adapt.batch_norm": "target"},
        **{
            "pseudo.threshold": 1e-6 if work.boxes > 100 else 0.5,
            "burn_in.steps": 0,
            "adapt.steps": 6000,
        },
        **{"run.threads": work.threads, "run.device": work.device, "run.log_every": 1},
    }


def write_job(work: Workload, case: str, **changes: Any) -> Path:
    from crossteach.planning import make_plan

    out = tempfile.mkdtemp(dir=work.folder)
    (file := Path(out, "job.json")).write_text(json.dumps(asdict(make_plan(settings(work, case, out), changes).job)))
    return file


def stage(work: Workload, case: str) -> tuple[Any, Any, Any]:
    """The run, and the method and the batches of its adaptation."""
    from crossteach_trainers.config import from_dict
    from crossteach_trainers.data.batches import Purpose
    from crossteach_trainers.engine.run import Run, starting_detector
    from crossteach_trainers.structures import ScoreScale

    run = Run(job := from_dict(Job, json.loads(write_job(work, case).read_bytes())))
    return run, *run._stage(run.kind, starting_detector(job), job.config.adapt, Purpose.SOURCE, ScoreScale())


def loop(work: Workload, case: str) -> list[float]:
    run, method, steps = stage(work, case)
    return work.timed(run.train("adapt", method, steps))


def bare(work: Workload, case: str) -> list[float]:
    """The networks' passes alone, on one batch, with a sum for a loss."""
    import torch

    run, method, steps = stage(work, case)
    batch = next(steps.batches(range(1), run.runtime.device))
    run.runtime.place(method)

    def heads(detector: Any, features: Any) -> list[Any]:
        if detector.spec.detector == "yolov5":
            return [conv(level) for conv, level in zip(detector.head, features.neck, strict=True)]
        towers = (detector.scores, detector.class_tower), (detector.distances, detector.box_tower)
        return [last(tower(level)) for level in features.neck for last, tower in towers]

    def passes() -> Iterator[None]:
        while True:
            outputs = []
            with run.runtime.autocast():
                with torch.no_grad():
                    heads(method.teacher, method.teacher.features(batch.weak_target.images))
                for view in (batch.source, batch.target):
                    features = method.student.features(view.images)
                    outputs += heads(method.student, features)
                    for aligned in getattr(method, "alignments", ()):
                        pairs = zip(
                            [*aligned.image, *aligned.instance], [*features.backbone, *features.neck], strict=True
                        )
                        outputs += [discriminator(maps) for discriminator, maps in pairs]
            torch.stack([each.float().sum() for each in outputs]).sum().backward()
            method.zero_grad()
            yield

    return work.timed(passes())


def _seconds(events: list[dict[str, Any]]) -> list[float]:
    return [event["step_seconds"] for event in events if event["event"] == "Progress"][WARM_UP:]


def workers(work: Workload, case: str, count: str) -> list[float]:
    """Under torchrun, with the same global batch."""
    launcher = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", count]
    job = write_job(work, case, **{"adapt.steps": WARM_UP + work.steps})
    command = [sys.executable, *launcher, "-m", "crossteach_trainers", str(job)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        return _seconds(list(map(json.loads, process.stdout or ())))


def command(work: Workload, case: str) -> list[float]:
    """Through Ray and MLflow, with metrics as often as by default."""
    import crossteach

    out = tempfile.mkdtemp(dir=work.folder)
    crossteach.train(settings={**settings(work, case, out), "run.log_every": 10, "adapt.steps": 10 + 4 * work.steps})
    events = json.loads(Path(out, "history.json").read_bytes())["events"]
    return [event["step_seconds"] for event in events if event["event"] == "Progress"][1:]

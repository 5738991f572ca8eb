"""What each worker does in `trainers/test_distributed.py`. One start-up serves every case."""

import math
import os
from pathlib import Path

import torch
import torch.distributed as dist

import tiny
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.detectors import DETECTORS
from crossteach_trainers.detectors.store import load_model
from crossteach_trainers.engine import collectives
from crossteach_trainers.engine.events import Progress
from crossteach_trainers.engine.run import Run
from crossteach_trainers.engine.step import Stepper
from crossteach_trainers.evaluation.inference import detect_all

PAIRS = [(method, detector) for method in ("vt", "ht") for detector in ("fcos", "yolo")]
PAIRS += [("bridge", "yolo"), ("aldi", "yolov5"), ("at", "faster-rcnn")]


def my_batches(data, method, count):
    steps = tiny.steps(data, method.config, collectives.rank(), collectives.workers())
    return enumerate(steps.batches(range(count), tiny.CPU.device), 1)


def gradients(data, name, detector):
    """A batch of 5, so that the workers' shares are uneven."""
    changes = {"adapt.batch_norm": "frozen", "data.batch": 5, "optimizer.name": "sgd", "vt.alpha": 0.99}
    changes["run.accumulate"] = 2 if name == "aldi" else 1
    method = tiny.method({"method": name, "detector": detector, **changes})
    stepper, seen = Stepper(method, tiny.CPU), []
    stepper.optimizer.register_step_pre_hook(
        lambda optimizer, *_: seen.append(
            (optimizer.param_groups[0]["lr"], [p.grad.clone() for p in stepper.parameters])
        )
    )
    terms = [stepper(batch, step)[0] for step, batch in my_batches(data, method, 2)]
    return {"steps": seen, "terms": terms, "state": tiny.snapshot(method)}


def one_worker_has_nothing(data, detector):
    method = tiny.method({"method": "vt", "detector": detector, "vt.alpha": 1})
    method.rule.thresholds.zero_()
    method.rule.min_score = 1.0 if collectives.rank() == 1 else 0.0
    stepper = Stepper(method, tiny.CPU)
    for step, batch in my_batches(data, method, 3):
        boxes = batch.source.boxes.where(torch.tensor(collectives.rank() != 1))
        stepper(batch._replace(source=batch.source._replace(boxes=boxes)), step)
    return {"pseudo_labels": int(method.pseudo_labels.sum()), "state": tiny.snapshot(method)}


def one_worker_meets_nan(data):
    method = tiny.method()
    stepper, before, faults = Stepper(method, tiny.CPU), tiny.snapshot(method), []
    for step, batch in my_batches(data, method, 2):
        if (step, collectives.rank()) == (1, 1):
            batch.source.images[0] = math.nan
        faults.append((stepper(batch, step)[1], tiny.same(before, tiny.snapshot(method))))
    return faults


def resumed_run(data, folder):
    weights = []
    for name, stops in (("whole", ()), ("parts", (4, 8))):
        job = tiny.job(data, folder / name, {"method": "vt", "burn_in.steps": 6, **tiny.MUON})
        for stop in stops:  # each loses the steps after the checkpoint before it
            next(event for event in Run(job).events() if isinstance(event, Progress) and event.step == stop + 2)
            collectives.gather(None)
        list(Run(job).events())
        weights.append(load_model(folder / name / "model.safetensors").detector.state_dict())
    return weights


def all_cases(data):
    cases = {pair: gradients(data, *pair) for pair in PAIRS}
    cases["found"] = detect_all(tiny.method().teacher, Dataset(data["source"]), tiny.CPU)
    return cases


def work(rank, workers, data, folder, interface):
    os.environ["GLOO_SOCKET_IFNAME"] = interface  # the fork server keeps the environment that it started with
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=workers)
    cases = {"resumed": resumed_run(data, Path(folder))}
    if workers == 2:
        cases |= all_cases(data)
        cases |= {detector: one_worker_has_nothing(data, detector) for detector in DETECTORS}
        cases["nan"] = one_worker_meets_nan(data)
    torch.save(cases, f"{folder}/{rank}.pt")
    dist.destroy_process_group()

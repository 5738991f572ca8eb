"""Contestants that are whole commands, timed from start to end. Each returns one time."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ours
from workload import Workload

IMAGES = 1000
CROSSTEACH = (sys.executable, "-m", "crossteach")


def _models(work: Workload) -> tuple[Path, Path]:
    """One YOLO11n in both forms. It is untrained, with its scores spread as a real one's are."""
    ours_file, theirs = (Path(work.folder, f"model-{work.size}-{work.classes}{end}") for end in (".safetensors", ".pt"))
    if not theirs.exists():
        import torch

        import crossteach
        from crossteach_trainers.detectors.store import save_model
        from crossteach_trainers.methods.batch_norm import estimate_statistics

        _, method, steps = ours.stage(work, "vt/yolo/yolo11n")
        detector, [batch] = method.teacher.cpu(), steps.batches(range(1), torch.device("cpu"))
        estimate_statistics(detector, [batch.weak_target])
        logits = detector.dense(detector.features(batch.weak_target.images)).logits
        shift = logits.flatten().topk(work.boxes * work.batch).values[-1]
        for layer in detector.class_outputs():  # the best few then score over 0.27, and most under 0.001
            layer.weight *= 4
            layer.bias.copy_(4 * (layer.bias - shift) - 1)
        save_model(ours_file, detector, 0.25)
        crossteach.export(ours_file, theirs)
    return ours_file, theirs


def _timed(*command: object) -> list[float]:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return [time.perf_counter() - started]


def prepare(work: Workload) -> list[float]:
    work.write_data(many=IMAGES)
    _models(work)
    return [0.0]


def predict(work: Workload) -> list[float]:
    out = Path(tempfile.mkdtemp(dir=work.folder), "found.json")
    return _timed(*CROSSTEACH, "predict", _models(work)[0], work.data / "images" / "many", "--out", out)


def evaluate(work: Workload) -> list[float]:
    return _timed(*CROSSTEACH, "evaluate", _models(work)[0], work.data / "many.yaml")


def ultralytics(work: Workload, mode: str) -> list[float]:
    """Its command takes a CPU down to one thread fewer than it has cores, so it is given them back."""
    images, labelled = str(work.data / "images" / "many"), str(work.data / "many.yaml")
    data = f"source={images!r}, save_txt=True, stream=True" if mode == "predict" else f"data={labelled!r}, plots=False"
    scratch = tempfile.mkdtemp(dir=work.folder)
    script = f"""
import torch, ultralytics
model = ultralytics.YOLO({str(_models(work)[1])!r})
for event in ("on_predict_start", "on_val_start"):
    model.add_callback(event, lambda _: torch.set_num_threads({work.threads}))
results = model.{mode}({data}, batch=8, verbose=False, device={work.device!r}, project={scratch!r})
for _ in results if {mode == "predict"} else ():
    pass
"""
    return _timed(sys.executable, "-c", script)


def first_step(work: Workload) -> list[float]:
    """From the command to the checkpoint after its first step, with the shards ready."""
    ours.write_job(work, "ht/fcos")
    out, started = Path(tempfile.mkdtemp(dir=work.folder)), time.perf_counter()
    given = {**ours.settings(work, "ht/fcos", str(out)), "burn_in.steps": 9999, "run.checkpoint_every": 1}
    with subprocess.Popen([*CROSSTEACH, "train", *(f"{key}={value}" for key, value in given.items())]) as process:
        while not (out / "checkpoints").exists() and process.poll() is None:
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        process.terminate()
    return [seconds]

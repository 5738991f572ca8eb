"""How long the commands take to answer, and `predict` and `evaluate` beside Ultralytics' own on the same network.

    python benchmarks/interfaces.py COCO_FILE SCRATCH_FOLDER

The network is an untrained YOLO11n at 320 pixels, and each time is a whole process's.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

import crossteach
from crossteach_trainers.data.dataset import DataRef, Dataset

SIZE = 320
PEER = f"""
import sys
from ultralytics import YOLO
model, data = YOLO("yolo11n.yaml"), sys.argv[2]
if sys.argv[1] == "val":
    model.val(data=data + "/data.yaml", imgsz={SIZE}, batch=8, plots=False, workers=0, project=data + "/runs")
else:
    for _ in model.predict(data + "/images", imgsz={SIZE}, batch=8, stream=True):
        pass
"""


def as_yolo(coco: str, folder: Path) -> int:
    """The dataset in the form that both tools read. Returns its number of images."""
    summary = crossteach.prepare(coco, folder / "shards")
    data = Dataset(DataRef(str(folder / "shards"), tuple(summary["splits"]), tuple(range(len(summary["classes"])))))
    for name in ("images", "labels"):
        (folder / "yolo" / name).mkdir(parents=True, exist_ok=True)
    for index in range(len(data)):
        row = data[index]
        (folder / "yolo" / "images" / f"{index}.jpg").write_bytes(row.image)
        boxes = zip(row.labels, (row.boxes / [row.width, row.height, row.width, row.height]).tolist(), strict=True)
        lines = [f"{c} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n" for c, (x1, y1, x2, y2) in boxes]
        (folder / "yolo" / "labels" / f"{index}.txt").write_text("".join(lines))
    content = {"train": "images", "val": "images", "names": summary["classes"]}
    (folder / "yolo" / "data.yaml").write_text(yaml.safe_dump(content))
    return len(data)


def main(coco: str, scratch: str) -> None:
    folder = Path(scratch).resolve()
    images, data, run = as_yolo(coco, folder), folder / "yolo", folder / "run"
    (folder / "Ultralytics").mkdir(exist_ok=True)
    (folder / "Ultralytics" / "Arial.ttf").touch()  # or it downloads one
    env = {**os.environ, "CROSSTEACH_HOME": str(folder), "YOLO_CONFIG_DIR": str(folder), "YOLO_OFFLINE": "true"}

    def seconds(*words: str | Path) -> str:
        started = time.perf_counter()
        subprocess.run([sys.executable, *words], env=env, cwd=folder, capture_output=True, check=True)
        return f"{time.perf_counter() - started:.1f}"

    ours = ("-m", "crossteach")
    given = ("--source", data, "--target", data / "images", "--out", run, "--weights", "yolo11n.yaml")
    shortest = (f"data.size={SIZE}", "burn_in.steps=1", "adapt.steps=1", "data.hold_out=0.01")
    print("| Command | crossteach, s | Ultralytics, s |\n|---|---|---|")
    print(f"| `--help` | {seconds(*ours, '--help')} | |")
    print(f"| `train`, one step of each stage | {seconds(*ours, 'train', *given, *shortest)} | |")
    predict = seconds(*ours, "predict", run, data / "images", "--out", "found.json", "--min-score", "0.25")
    print(f"| `predict`, {images:,} images | {predict} | {seconds('-c', PEER, 'predict', data)} |")
    evaluate = seconds(*ours, "evaluate", run, data)
    print(f"| `evaluate`, {images:,} images | {evaluate} | {seconds('-c', PEER, 'val', data)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])

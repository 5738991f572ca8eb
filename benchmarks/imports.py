"""Time and memory of `crossteach prepare`, and how fast `train` finds its shards again.

    python benchmarks/imports.py SCRATCH_FOLDER [IMAGES ...]

Each dataset has 640×480 JPEG files with seven boxes each. It needs about 10 GB for 100,000 images.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

WIDTH, HEIGHT, BOXES, DISTINCT = 640, 480, 7, 200
FIND_SHARDS = """
import sys
from crossteach.datasets import job_data, make_job
from crossteach.settings import build
job_data(make_job(build({"source.path": sys.argv[1], "target.path": sys.argv[2], "out": "unused"})))
"""


def photographs(random: np.random.Generator) -> list[bytes]:
    """Detail at every scale, so that they compress as photographs do."""
    files = []
    for _ in range(DISTINCT):
        layers = (Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)) for side in (4, 16, 64, 256))
        pixels = np.mean([np.asarray(layer.resize((WIDTH, HEIGHT))) for layer in layers], 0)
        Image.fromarray(pixels.astype(np.uint8)).save(out := io.BytesIO(), "JPEG", quality=75)
        files.append(out.getvalue())
    return files


def write_dataset(folder: Path, count: int) -> dict[str, list[str]]:
    """One set of images, labelled in three formats. Returns each one's arguments."""
    random = np.random.default_rng(0)
    pool, images, annotations = photographs(random), [], list[object]()
    for name in ("images", "labels", "Annotations"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        # Bytes after a JPEG's end are ignored, and give each file a content of its own.
        (folder / "images" / f"{number}.jpg").write_bytes(pool[number % DISTINCT] + str(number).encode())
        images.append({"id": number, "file_name": f"{number}.jpg", "width": WIDTH, "height": HEIGHT})
        rows, objects = [], []
        for label, x, y, w, h in random.integers((0, 0, 0, 9, 9), (9, 400, 300, 200, 150), (BOXES, 5)).tolist():
            annotations.append({"id": len(annotations), "image_id": number, "category_id": label, "bbox": [x, y, w, h]})
            rows.append(
                f"{label} {(x + w / 2) / WIDTH:.6f} {(y + h / 2) / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}"
            )
            corners = f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
            objects.append(f"<object><name>{label}</name><bndbox>{corners}</bndbox></object>")
        (folder / "labels" / f"{number}.txt").write_text("\n".join(rows))
        (folder / "Annotations" / f"{number}.xml").write_text(f"<annotation>{''.join(objects)}</annotation>")
    categories = [{"id": label, "name": str(label)} for label in range(9)]
    (folder / "coco.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    (folder / "data.yaml").write_text(f"train: images\nnames: {list(range(9))}\n")
    paths = {"coco": folder / "coco.json", "yolo": folder / "data.yaml", "voc": folder}
    return {name: [str(path), "--format", name] for name, path in paths.items()}


def measure(*command: str | Path, home: Path) -> tuple[float, float]:
    """A whole process's seconds, and its peak memory in MB."""
    started, env = time.perf_counter(), {**os.environ, "CROSSTEACH_HOME": str(home)}
    process = subprocess.Popen(
        [sys.executable, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main(scratch: str, *counts: str) -> None:
    print("| Images | Format | Seconds | Images a second | Peak MB |\n|---|---|---|---|---|")
    for count in map(int, counts or (10_000, 100_000)):
        folder = Path(scratch, f"imports-{count}").resolve()
        # In a process of its own, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            datasets = pool.submit(write_dataset, folder / "data", count).result()
        os.sync()
        for name, words in datasets.items():
            seconds, peak = measure("-m", "crossteach", "prepare", *words, "--out", folder / "shards", home=folder)
            print(f"| {count:,} | {name} | {seconds:.1f} | {count / seconds:,.0f} | {peak:,.0f} |", flush=True)
            shutil.rmtree(folder / "shards")
        for _ in range(2):
            seconds, peak = measure("-c", FIND_SHARDS, datasets["yolo"][0], folder / "data" / "images", home=folder)
        print(f"| {count:,} twice | a second `train` finds its shards | {seconds:.1f} | | {peak:,.0f} |", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""One small dataset, written the way each tool writes it."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

import crossteach
from crossteach_trainers.data.dataset import DataRef, Dataset
from crossteach_trainers.data.shards import Manifest

SIZE = (80, 40)
TRUTH = {
    "a": [("car", [8, 4, 40, 20]), ("person", [50, 10, 60, 40])],
    "b": [("person", [0, 0, 20, 10])],
    "c": [],
}


def picture(path, size=SIZE, **options):
    """Noise that depends on the file's stem alone."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(list(path.stem.encode())).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return path


def text(path, content, encoding="utf-8"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode(encoding))
    return path


def pictures(folder, stems=TRUTH, suffix=".jpg"):
    for stem in stems:
        picture(Path(folder, stem + suffix))
    return Path(folder)


def coco(prefix="", truth=TRUTH):
    ids = {"car": 1, "person": 2}
    boxes = [(image, name, box) for image, found in enumerate(truth.values(), 1) for name, box in found]
    return {
        "images": [
            {"id": i, "file_name": f"{prefix}{stem}.jpg", "width": SIZE[0], "height": SIZE[1]}
            for i, stem in enumerate(truth, 1)
        ],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": [
            {
                "id": i,
                "image_id": image,
                "category_id": ids[name],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "iscrowd": 0,
                "area": 1,
            }
            for i, (image, name, (x1, y1, x2, y2)) in enumerate(boxes, 1)
        ],
    }


def yolo_row(name, box):
    x1, y1, x2, y2 = np.divide(box, SIZE * 2).tolist()
    return f"{['person', 'car'].index(name)} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}"


def yolo_labels(folder, row=yolo_row, truth=TRUTH):
    for stem, found in truth.items():
        text(Path(folder, f"{stem}.txt"), "".join(f"{row(*box)}\n" for box in found))


def voc(stem):
    objects = "".join(
        f"<object><name>{name}</name><difficult>0</difficult><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, (x1, y1, x2, y2) in TRUTH[stem]
    )
    size = "<size><width>80</width><height>40</height></size>"
    return f"<annotation><filename>{stem}.jpg</filename>{size}{objects}</annotation>"


def rows(folder, split=None):
    manifest = Manifest.read(Path(folder))
    data = Dataset(
        DataRef(str(folder), (split,) if split else tuple(manifest.splits), tuple(range(len(manifest.classes))))
    )
    return manifest.classes, [data[index] for index in range(len(data))]


def understood(data, out, **options):
    """What `prepare` made of a dataset, in the form of TRUTH, with `?` before an ignored region's name."""
    crossteach.prepare(data, out, **options)
    classes, found = rows(out)
    return {
        Path(row.name).stem: [
            ("?" * ignored + (classes[label] if label >= 0 else ""), [round(value, 2) for value in box])
            for box, label, ignored in zip(row.boxes.tolist(), row.labels.tolist(), row.ignored.tolist(), strict=True)
        ]
        for row in found
    }


def video(path, pictures, rate=25, rotation=0):
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"crf": "10"})
        stream.width, stream.height = pictures[0].size
        stream.set_display_rotation(rotation)
        for frame in (*map(av.VideoFrame.from_image, pictures), None):
            container.mux(stream.encode(frame))
    return path

"""Real exports, against their known answers."""

import json
from pathlib import Path

import pytest

import crossteach
from user_files import rows

SAMPLES = [
    *(f"coco-{name}" for name in ("cvat", "roboflow", "label-studio", "2017-crowds")),
    *(f"yolo-{name}" for name in ("roboflow", "ultralytics-list", "polygons")),
    *("voc-labelimg", "voc2012-difficult", "voc-parts", "kitti", "bdd100k-old", "bdd100k-2020"),
]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_real_export(name, shared_data, tmp_path):
    expected = json.loads((shared_data / "formats" / "expected.json").read_text())[name]
    summary = crossteach.prepare(shared_data / "formats" / expected["path"], tmp_path)
    for key in ("format", "images", "boxes", "ignored"):
        assert summary[key] == expected[key]
    classes, found = rows(tmp_path)
    first = min((row for row in found if not row.ignored.all()), key=lambda row: Path(row.name).name)
    assert Path(first.name).name == expected["first_box"]["image"]
    assert classes[first.labels[~first.ignored][0]] == expected["first_box"]["class"]
    assert first.boxes[~first.ignored][0].tolist() == pytest.approx(expected["first_box"]["xyxy"], abs=0.011)

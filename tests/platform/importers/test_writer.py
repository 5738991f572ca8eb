"""The rules that all formats share: recognition, class maps, leaks, caching and atomic writes."""

import os
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import crossteach
from crossteach import UserError
from crossteach.importers.classes import class_labels, fold
from crossteach.importers.writer import holds_shards
from crossteach_trainers.data.dataset import DROPPED
from user_files import TRUTH, coco, picture, pictures, text, understood, voc, yolo_labels


@pytest.fixture
def yolo(tmp_path):
    yolo_labels(tmp_path / "data" / "labels")
    text(tmp_path / "data" / "classes.txt", "person\ncar")
    return pictures(tmp_path / "data" / "images").parent


def test_a_folder_in_two_formats_is_asked_about(yolo, read):
    text(yolo / "Annotations" / "b.xml", voc("b"))
    with pytest.raises(UserError, match="could be yolo or voc"):
        read(yolo)
    assert read(yolo, format="yolo") == TRUTH
    assert read(yolo, format="voc") == {**TRUTH, "a": []}
    with pytest.raises(UserError, match="format cannot be 'yolov8'"):
        read(yolo, format="yolov8")


def test_a_class_map_renames_merges_and_drops(yolo, read):
    def names(**options):
        return [name for name, _ in read(yolo, **options)["a"]]

    assert names(classes={" CAR ": "vehicle"}) == ["vehicle", "person"]
    assert names(classes={"car": "person"}) == ["person", "person"]
    assert names(classes={"car": "person", "person": "car"}) == ["person", "car"]
    assert names(classes={"car": None}) == names(classes={"person": "person", "*": None}) == ["person"]
    with pytest.raises(UserError, match=r"'cars'.*Did you mean 'car'"):
        names(classes={"cars": "vehicle"})


words = st.text("abAB é", min_size=1, max_size=3).filter(str.strip)


@given(st.lists(words, min_size=1), st.dictionaries(words, st.none() | words), st.randoms())
def test_classes_match_by_name_in_any_order(names, class_map, random):
    classes, labels = class_labels(names, class_map)
    assert (classes, labels) == class_labels(random.sample(names, len(names)), class_map)
    assert len({fold(name) for name in classes}) == len(classes)
    rules = {fold(old): new for old, new in class_map.items()}
    for name in names:
        new = rules.get(fold(name), name)
        assert labels[name] == DROPPED if new is None else fold(classes[labels[name]]) == fold(new)


def test_an_image_in_training_and_validation_is_reported(tmp_path):
    pictures(tmp_path / "data" / "train")
    (tmp_path / "data" / "valid").mkdir()
    (tmp_path / "data" / "valid" / "copy.jpg").write_bytes((tmp_path / "data" / "train" / "b.jpg").read_bytes())
    [leak] = crossteach.prepare(tmp_path / "data", tmp_path / "out")["leaks"]
    assert "valid/copy.jpg is train/b.jpg" in leak


CHANGES = {
    "a label edited": lambda root: text(root / "labels/c.txt", "1 0.5 0.5 0.5 0.5"),
    "a label removed": lambda root: (root / "labels/a.txt").unlink(),
    "an image replaced": lambda root: picture(root / "images/c.jpg", (9, 9)),
    "an image added": lambda root: picture(root / "images/new/d.jpg"),
    "a class renamed": lambda root: text(root / "classes.txt", "person\nvan"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_shards_are_rebuilt_when_the_inputs_change_and_only_then(change, yolo, tmp_path):
    def state():
        summary = crossteach.prepare(yolo, tmp_path / "out")
        [file] = (tmp_path / "out").glob("*.arrow")
        return summary, file.stat().st_ino, file.stat().st_mtime_ns

    first = state()
    text(yolo / "images" / ".DS_Store", "")
    assert state() == first
    CHANGES[change](yolo)
    assert state()[0] != first[0]


def test_damaged_shards_are_rebuilt(yolo, tmp_path):
    understood(yolo, tmp_path / "out")
    next((tmp_path / "out").glob("*.arrow")).write_bytes(b"cut")
    assert understood(yolo, tmp_path / "out") == TRUTH


def test_the_users_files_are_never_changed_or_overwritten(yolo):
    before = {path: path.read_bytes() for path in yolo.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match="holds other files"):
        crossteach.prepare(yolo, yolo)
    assert understood(yolo, yolo / "shards") == understood(yolo, yolo / "shards") == TRUTH
    assert {path: path.read_bytes() for path in before} == before


def test_names_never_choose_where_a_file_is_written(tmp_path):
    content = coco()
    content["categories"][0]["name"] = '../../<b>&"\x1b[2J'
    summary = crossteach.prepare(text(pictures(tmp_path / "data") / "x.json", content), tmp_path / "out")
    assert content["categories"][0]["name"] in summary["boxes"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "out"]
    assert Image.open(summary["contact_sheet"]).width > 900


@pytest.mark.parametrize("had_shards", [False, True])
def test_an_import_killed_halfway_leaves_nothing_that_passes_for_whole(had_shards, tmp_path):
    data, out = pictures(tmp_path / "data"), tmp_path / "out"
    if had_shards:
        crossteach.prepare(data, out)
    pictures(data, [f"{number:03}" for number in range(300)])
    os.mkfifo(data / "zz.jpg")  # reading it blocks, with the other images already written
    script = (
        "import sys, crossteach, crossteach_trainers.data.shards as s; s.BATCH_BYTES = s.SHARD_BYTES = 50_000;"
        "crossteach.prepare(*sys.argv[1:])"
    )
    with subprocess.Popen([sys.executable, "-c", script, data, out]) as importer:
        while len(list(out.glob(".staging/*.arrow"))) < 2:
            with pytest.raises(subprocess.TimeoutExpired):
                importer.wait(0.05)
        importer.send_signal(signal.SIGKILL)
    assert holds_shards(out) == had_shards
    (data / "zz.jpg").unlink()
    assert len(understood(data, out)) == 303
    assert not (out / ".staging").exists()

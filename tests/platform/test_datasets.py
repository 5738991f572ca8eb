"""Which images and classes a run gets."""

import re

import pytest
from PIL import Image

import crossteach
from crossteach import UserError
from crossteach.datasets import concerns, job_data, make_job
from crossteach.planning import make_plan
from crossteach.settings import anchored, build, flatten
from crossteach_trainers.config import DataConfig
from user_files import TRUTH, coco, pictures, text, yolo_labels


def job(**settings):
    return make_job(build(anchored(flatten({"out": "unused", **settings}))))


def planned(**settings):
    return make_plan(anchored(flatten({"out": "unused", "run.device": "cpu", **settings}))).job.config


def sizes(made):
    return {name: len(part) for name, part in job_data(made).items()}


def yolo(root, **counts):
    for split, count in counts.items():
        truth = {f"{root.name}{split}{i}": TRUTH["a"] for i in range(count)}
        pictures(root / "images" / split, truth)
        yolo_labels(root / "labels" / split, truth=truth)
    return text(root / "data.yaml", "".join(f"{split}: images/{split}\n" for split in counts) + "names: [person, car]")


@pytest.fixture
def target(tmp_path):
    return pictures(tmp_path / "target", "xy")


def test_a_datasets_own_splits_are_used_and_one_can_be_named(tmp_path):
    source, target = yolo(tmp_path / "s", train=20, val=3, test=4), yolo(tmp_path / "t", train=5, val=6)
    own = {"source": 20, "source_val": 3, "target": 5, "target_val": 6}
    assert sizes(job(source=source, target=target)) == own
    crossteach.prepare(source, tmp_path / "shards")
    assert sizes(job(source=tmp_path / "shards", target=target)) == own
    named = job(
        source={"path": source, "split": "train+val"}, source_val={"path": source, "split": "test"}, target=target
    )
    assert sizes(named) == {**own, "source": 23, "source_val": 4}
    assert sizes(job(source=source, target={"path": target, "split": "val"})) == {
        "source": 20,
        "source_val": 3,
        "target": 6,
    }
    with pytest.raises(UserError, match="no split 'tets'"):
        job(source={"path": source, "split": "tets"}, target=target)


def test_without_source_validation_a_part_is_held_out(tmp_path, target):
    assert sizes(job(source=yolo(tmp_path / "s", train=20), target=target)) == {
        "source": 18,
        "source_val": 2,
        "target": 2,
    }


def test_the_targets_training_labels_are_not_read_except_by_the_oracle(tmp_path):
    source, labelled = yolo(tmp_path / "s", train=9), yolo(tmp_path / "t", train=3)
    bare = job_data(job(source=source, target=tmp_path / "t" / "images" / "train"))["target"]
    assert job_data(job(source=source, target=labelled, method="oracle"))["target"][0].labels.tolist() == [0, 1]
    text(tmp_path / "t/labels/train/ttrain0.txt", "not a label")
    unread = job_data(job(source=source, target=labelled))["target"]
    assert (unread.hash, len(unread[0].boxes)) == (bare.hash, 0)
    with pytest.raises(UserError, match=r"ttrain0\.txt"):
        job(source=source, target=labelled, method="oracle")
    with pytest.raises(UserError, match="no labelled boxes"):
        job(source=source, target=tmp_path / "t" / "images" / "train", method="oracle")


def test_classes_match_by_name_or_through_a_map(tmp_path, target):
    source, content = yolo(tmp_path / "s", train=9), coco()
    content["categories"] = [{"id": 2, "name": " PERSON"}, {"id": 1, "name": "Cars"}, {"id": 3, "name": "unused"}]
    given = {"source": source, "target": target, "target_val": text(pictures(tmp_path / "v") / "x.json", content)}
    with pytest.raises(UserError, match=r"'Cars' \(1 boxes\)\. Did you mean 'car'\?"):
        job(**given)
    renamed = job(**given, classes={"cars": "car"})
    assert (renamed.classes, job_data(renamed)["target_val"][0].labels.tolist()) == (("car", "person"), [0, 1])
    kept = job(**given, classes={"person": "walker", "*": None})
    assert (kept.classes, job_data(kept)["source"][0].labels.tolist()) == (("walker",), [0])
    with pytest.raises(UserError, match="no class of any dataset"):
        job(**given, classes={"lorry": "car"})


def test_leaks_a_missing_shift_and_tiny_boxes_are_reported(tmp_path):
    source = text(pictures(tmp_path / "s") / "x.json", coco())
    data = job_data(job(source=source, source_val=source, target=source))
    leak, _, same, small = concerns(data, DataConfig(size=32))
    assert "3 of the 3 images in source_val are also in source" in leak
    assert "no new domain" in same
    assert re.search("a fifth of source boxes are under [1-7] pixels", small)


@pytest.mark.parametrize(
    ("side", "box", "given", "size", "crop"),
    [
        (1120, 100, {}, 224, None),  # 20 pixels at the default size
        (1120, 56, {}, 320, 288),  # 16 pixels at 320
        (1120, 10, {}, 448, 288),  # no more than twice the default
        (256, 4, {}, 256, 288),  # nor than the images
        (1120, 10, {"data.size": 224}, 224, None),
    ],
)
def test_small_objects_raise_the_size_unless_it_is_given(side, box, given, size, crop, tmp_path, target):
    text(tmp_path / "s" / "dot.txt", f"0 0.5 0.5 {box / side} {box / side}")
    source = text(tmp_path / "s" / "classes.txt", "dot").parent
    Image.new("L", (side, side)).save(source / "dot.png")
    data = planned(source=source, source_val=source, target=target, **given).data
    assert (data.size, data.crop) == (size, crop)


@pytest.mark.parametrize(
    ("images", "given", "steps"),
    [(100, {}, 1200), (200, {}, 1800), (300, {}, 2400), (300, {"burn_in.steps": 1200}, 1200)],
)
def test_a_large_source_gets_nine_epochs_of_burn_in_up_to_twice_the_steps(images, given, steps, tmp_path, target):
    source = text(tmp_path / "s" / "classes.txt", "dot").parent
    for number in range(images):
        text(source / f"{number}.txt", "0 0.5 0.5 0.5 0.5")
        Image.new("RGB", (32, 32), number).save(source / f"{number}.png")
    assert planned(source=source, source_val=source, target=target, **{"data.batch": 1}, **given).burn_in.steps == steps


def test_ht_takes_its_papers_detector_unless_another_is_given(tmp_path, target):
    data = {"source": yolo(tmp_path / "s", train=9), "target": target}
    cases = {}, {"method": "ht"}, {"method": "ht", "detector": "yolo"}
    assert [planned(**data, **case).detector for case in cases] == ["yolo", "fcos", "yolo"]


def test_only_a_new_neck_and_head_get_the_faster_rates(tmp_path, target):
    data = {"source": yolo(tmp_path / "s", train=9), "target": target}
    configs = planned(**data), planned(**data, **{"model.weights": "yolo11n.yaml"})
    chosen = [(each.optimizer.name, each.burn_in.lr, each.adapt.freeze_stride) for each in configs]
    assert chosen == [("muon", 2e-3, 4), ("adamw", 1e-3, 0)]

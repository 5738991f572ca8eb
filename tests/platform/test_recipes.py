"""Every recipe, from miniatures of its datasets' downloads."""

import numpy as np
import pytest
from PIL import Image

import crossteach
from commands import ROOT, run
from crossteach.cookbook import find_recipe
from crossteach.datasets import job_data, make_job
from crossteach.planning import resolve
from crossteach.settings import anchored, flatten, from_file
from crossteach_trainers.engine.events import Progress, Scored
from crossteach_trainers.engine.run import Run
from user_files import picture, text, voc

EIGHT = ("bicycle", "bus", "car", "motorcycle", "person", "rider", "train", "truck")
RECIPES = {
    "vt-foggy": ("cityscapes", "cityscapes", EIGHT, "yolov5"),
    "vt-foggy-rcnn": ("cityscapes", "cityscapes", EIGHT, "coco"),
    "vt-kitti": ("kitti", "cityscapes", ("car", "person"), "yolov5"),
    "vt-sim10k": ("sim10k", "cityscapes", ("car",), "yolov5"),
    "ht-foggy": ("cityscapes", "cityscapes", EIGHT, "voc07"),
    "ht-bdd100k": ("cityscapes", "bdd100k", tuple(name for name in EIGHT if name != "train"), "voc07"),
    "ht-sim10k": ("sim10k", "cityscapes", ("car",), "voc"),
    "ht-kitti": ("kitti", "cityscapes", ("car",), "voc"),
}


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    root, mask = tmp_path_factory.mktemp("downloads"), np.zeros((40, 80), np.uint16)
    mask[4:30, 8:40], mask[10:36, 50:70], mask[32:, :20] = 26000, 24000, 31000
    kitti = "".join(f"{name} 0 0 0 8 4 40 30 0 0 0 0 0 0 0\n" for name in ("Car", "Pedestrian", "Van", "DontCare"))
    labels = [
        {"category": name, "box2d": {"x1": 8, "y1": 4, "x2": 40, "y2": 30}}
        for name in ("car", "pedestrian", "traffic sign")
    ]
    for split in ("train", "val"):
        frames = []
        for number in range(3):
            scene = f"{split}/city/{split}city_{number:06}_000019"
            picture(root / f"cityscapes/leftImg8bit/{scene}_leftImg8bit.png")
            for level in ("0.005", "0.01", "0.02"):
                picture(root / f"cityscapes/leftImg8bit_foggy/{scene}_leftImg8bit_foggy_beta_{level}.png")
            Image.fromarray(mask).save(picture(root / f"cityscapes/gtFine/{scene}_gtFine_instanceIds.png"))
            name = picture(root / f"bdd100k/images/100k/{split}/{split}{number}.jpg").name
            frames.append(
                {"name": name, "attributes": {"timeofday": "daytime" if number else "night"}, "labels": labels}
            )
        text(root / f"bdd100k/labels/det_20/det_{split}.json", frames)
    for number in range(3):
        picture(root / f"kitti/training/image_2/{number:06}.png")
        picture(root / f"kitti/testing/image_2/{number:06}.png")
        text(root / f"kitti/training/label_2/{number:06}.txt", kitti)
        picture(root / f"sim10k/VOC2012/JPEGImages/{number}.jpg")
        text(root / f"sim10k/VOC2012/Annotations/{number}.xml", voc("a"))
    return root


def experiment(name, downloads, out, **changes):
    source, target, *_ = RECIPES[name.partition(":")[0]]
    given = {
        "recipe": name,
        "source": downloads / source,
        "target": downloads / target,
        "out": out,
        "run.device": "cpu",
    }
    return resolve(anchored(flatten({**given, **changes})))


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_takes_a_few_steps(name, downloads, tmp_path):
    small = {"data.size": 64, "data.batch": 2, "burn_in.steps": 2, "adapt.steps": 2, "run.precision": "fp32"}
    small |= {"model.pretrained": False, "rcnn.proposals": 16, "rcnn.hidden": 32}  # and nothing to download
    small |= {"model.weights": "yolov5n.yaml"} if "model.weights" in find_recipe(name).settings else {}
    small |= {"model.backbone": "test_resnet"} if name.startswith("ht-") and name != "ht-foggy" else {}  # the same VGG
    job = make_job(experiment(name, downloads, tmp_path, **small))
    *_, classes, rule = RECIPES[name]
    assert tuple(own.lower() for own in job.classes) == classes

    data = job_data(job)
    assert len(data["target"]) == len(data["target_val"]) == (2 if "bdd" in name else 3)
    assert all(
        ("beta_0.02" in file) == ("foggy" in name)
        for part in ("target", "target_val")
        for file in data[part].column("name")
    )
    assert (
        "where the paper had" in find_recipe(name).unlike_the_paper({part: len(own) for part, own in data.items()})[0]
    )

    events = list(Run(job).events())
    assert [event.stage for event in events if isinstance(event, Progress) and "loss/total" in event.metrics] == [
        "burn_in",
        "adapt",
    ]
    assert {scores["rule"] for event in events if isinstance(event, Scored) for scores in event.scores.values()} == {
        rule
    }


@pytest.mark.parametrize("name", RECIPES)
def test_each_variant_is_another_experiment_and_is_documented(name, downloads):
    listed = crossteach.recipes()
    assert set(listed) == set(RECIPES)
    variants = listed[name]["variants"]
    assert {"source-only", "oracle"} <= set(variants)
    configs = [repr(experiment(f"{name}:{variant}", downloads, "out").config) for variant in ["", *variants]]
    assert len(set(configs)) == len(configs)
    page = (ROOT / "docs" / "papers.md").read_text()
    assert all(word in page for word in (f"`{name}`", *(f":{variant}`" for variant in variants)))


def test_a_printed_recipe_is_an_experiment_file(downloads, tmp_path):
    file = text(tmp_path / "mine.yaml", run("recipes", "ht-bdd100k:hm-rank").stdout)
    named = experiment("ht-bdd100k:hm-rank", downloads, tmp_path)
    paths = {"source.path": named.source.path, "target.path": named.target.path, "out": named.out, "run.device": "cpu"}
    printed = resolve(from_file(file), paths)
    assert (printed.config, printed.classes, printed.target) == (named.config, named.classes, named.target)
    assert (named.ht.selection, named.adapt.ema_rate, named.adapt.steps) == ("rank", 0.9996, 30_000)

"""KITTI, BDD100K and Cityscapes, from miniatures of their downloads."""

import numpy as np
import pytest
from PIL import Image

import crossteach
from crossteach import UserError
from user_files import picture, pictures, text

KITTI = """Car 0.00 0 1.85 8.00 4.00 40.00 20.00 1.67 1.87 3.69 -16.53 2.39 58.49 1.57
Van 0.00 0 1.85 1 2 3 4 1.67 1.87 3.69 -16.53 2.39 58.49 1.57 0.93\r
Person_sitting 0 0 0 5 6 7 8 0 0 0 0 0 0 0
DontCare -1 -1 -10 50 10 60 30 -1 -1 -1 -1000 -1000 -1000 -10
"""


@pytest.mark.parametrize(("images", "labels"), [(".", "."), ("data_object_image_2", "data_object_label_2")])
def test_kitti(images, labels, tmp_path, read):
    pictures(tmp_path / images / "training/image_2", ["000000"], ".png")
    pictures(tmp_path / images / "testing/image_2", ["000001"], ".png")
    text(tmp_path / labels / "training/label_2/000000.txt", KITTI)
    car, region = ("Car", [8, 4, 40, 20]), ("?", [50, 10, 60, 30])
    assert read(tmp_path) == {
        "000000": [car, ("Van", [1, 2, 3, 4]), ("Person_sitting", [5, 6, 7, 8]), region],
        "000001": [],
    }
    mapped = read(tmp_path, split="train", classes={"van": "Car", "Person_sitting": "ignore"})
    assert mapped == {"000000": [car, ("Car", [1, 2, 3, 4]), ("?", [5, 6, 7, 8]), region]}
    text(tmp_path / labels / "training/label_2/000000.txt", "Car 1 2 3 4")
    with pytest.raises(UserError, match=r"000000\.txt, line 1.*15 or 16"):
        read(tmp_path)


def bdd_frames(names):
    box = {"x1": 1, "y1": 2, "x2": 30, "y2": 20}
    labels = [{"category": name, "box2d": box, "attributes": {"crowd": i == 2}} for i, name in enumerate(names)]
    lane = {"category": "lane", "poly2d": [{"vertices": [[1, 2]]}]}
    return [
        {"name": "a.jpg", "attributes": {"timeofday": "daytime"}, "labels": [*labels, lane]},
        {"name": "b.jpg", "attributes": {"timeofday": "daytime"}},
        {"name": "c.jpg", "attributes": {"timeofday": "night"}, "labels": None},
    ]


@pytest.mark.parametrize("release", ["2018", "2018, a file an image", "2020"])
def test_bdd100k(release, tmp_path, read):
    pictures(tmp_path / "images/100k/train")
    if release == "2020":
        text(tmp_path / "labels/det_20/det_train.json", bdd_frames(["pedestrian", "bicycle", "motorcycle"]))
    elif release == "2018":
        text(tmp_path / "labels/bdd100k_labels_images_train.json", bdd_frames(["person", "bike", "motor"]))
    else:
        for frame in bdd_frames(["person", "bike", "motor"]):
            content = {
                "name": frame["name"][0],
                "attributes": frame["attributes"],
                "frames": [{"objects": frame.get("labels")}],
            }
            text(tmp_path / f"labels/100k/train/{frame['name'][0]}.json", content)
    boxes = [(name, [1, 2, 30, 20]) for name in ("pedestrian", "bicycle", "?motorcycle")]
    assert read(tmp_path) == {"a": boxes, "b": [], "c": []}
    assert read(tmp_path, time_of_day="daytime") == {"a": boxes, "b": []}
    with pytest.raises(UserError, match="Did you mean 'daytime'"):
        read(tmp_path, time_of_day="day")


@pytest.fixture
def cityscapes(tmp_path):
    mask = np.full((40, 80), 7, np.uint16)
    mask[4:20, 8:40], mask[10:12, 8:40] = 26000, 17  # a car behind a pole
    mask[0:3, 50:52], mask[30:35, 0:9] = 24001, 29000  # a person, and a caravan
    mask[36:, :4] = mask[36:, 70:] = 26  # two groups of cars
    root = tmp_path / "cityscapes"
    for split, city in (("train", "ulm"), ("val", "lindau")):
        scene = f"{split}/{city}/{city}_000000_000019"
        picture(root / f"leftImg8bit/{scene}_leftImg8bit.png")
        for level in ("0.005", "0.01", "0.02"):
            picture(root / f"leftImg8bit_foggy/{scene}_leftImg8bit_foggy_beta_{level}.png")
        picture(root / f"gtFine/{scene}_gtFine_color.png")
        Image.fromarray(mask).save(root / f"gtFine/{scene}_gtFine_instanceIds.png")
    return root


CITY_BOXES = [("?car", [0, 36, 4, 40]), ("?car", [70, 36, 80, 40]), ("person", [50, 0, 52, 3]), ("car", [8, 4, 40, 20])]


def test_cityscapes(cityscapes, read):
    assert read(cityscapes) == {f"{city}_000000_000019_leftImg8bit": CITY_BOXES for city in ("ulm", "lindau")}
    assert read(cityscapes / "leftImg8bit" / "val") == {"lindau_000000_000019_leftImg8bit": CITY_BOXES}


def test_the_fog_level_must_be_stated(cityscapes, read, tmp_path):
    with pytest.raises(UserError, match=r"0\.005, 0\.01, 0\.02\. State one"):
        read(cityscapes / "leftImg8bit_foggy")
    assert read(cityscapes, fog="0.02", split="train") == {"ulm_000000_000019_leftImg8bit_foggy_beta_0.02": CITY_BOXES}
    assert crossteach.prepare(cityscapes, tmp_path / "out", fog="all")["images"] == 6
    with pytest.raises(UserError, match="`fog` is for cityscapes"):
        read(cityscapes, format="images", fog="0.02")

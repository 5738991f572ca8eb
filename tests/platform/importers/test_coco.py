import json

import pytest

import crossteach
from crossteach import UserError
from user_files import TRUTH, coco, picture, pictures, text


def each(content, key, change):
    for item in content[key]:
        item.update(change(item))


def renumber(content, new):
    each(content, "categories", lambda c: {"id": new[c["id"]]})
    each(content, "annotations", lambda a: {"category_id": new[a["category_id"]]})


def as_polygon(annotation):
    x, y, width, height = annotation["bbox"]
    return {"bbox": [], "segmentation": [[x, y, x + width, y, x, y + height]]}


FORMS = {
    "sparse ids and id 0": lambda c: renumber(c, {1: 90, 2: 0}),
    "string ids": lambda c: (renumber(c, {1: "x", 2: "y"}), each(c, "images", lambda i: {"id": str(i["id"])})),
    "float ids": lambda c: each(c, "annotations", lambda a: {"category_id": float(a["category_id"])}),
    "any order": lambda c: (c["categories"].reverse(), c["images"].reverse()),
    "repeated annotation ids": lambda c: each(c, "annotations", lambda a: {"id": 1}),
    "no iscrowd or area": lambda c: [(a.pop("iscrowd"), a.pop("area")) for a in c["annotations"]],
    "numbers as strings": lambda c: (
        each(c, "annotations", lambda a: {"bbox": list(map(str, a["bbox"])), "iscrowd": "0"}),
        each(c, "images", lambda i: {"width": "80", "height": "40.0"}),
    ),
    "an unused parent": lambda c: (
        each(c, "categories", lambda _: {"supercategory": "things"}),
        c["categories"].append({"id": 0, "name": "things", "supercategory": "none"}),
    ),
    "backslashes": lambda c: each(c, "images", lambda i: {"file_name": "images\\" + i["file_name"]}),
    "a stale Windows path": lambda c: each(c, "images", lambda i: {"file_name": "C:\\data\\old\\" + i["file_name"]}),
    "a stale absolute path": lambda c: each(c, "images", lambda i: {"file_name": "/gone/images/" + i["file_name"]}),
    "another case or extension": lambda c: each(
        c, "images", lambda i: {"file_name": i["file_name"].upper()[:2] + "png"}
    ),
    "size 0 or none": lambda c: (c["images"][0].update(width=0, height=0), c["images"][1].update(width="n/a")),
    "spaces around names": lambda c: each(c, "categories", lambda k: {"name": f" {k['name']} "}),
    "polygons and no bbox": lambda c: each(c, "annotations", as_polygon),
    "a box dragged backwards": lambda c: c["annotations"][0].update(bbox=[40, 20, -32, -16]),
    "an image listed twice": lambda c: c["images"].append({**c["images"][0], "id": 77}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_same_shards_as_a_clean_file(form, tmp_path, read):
    pictures(tmp_path / "data" / "images")
    clean = crossteach.prepare(text(tmp_path / "data" / "clean.json", coco()), tmp_path / "clean")
    FORMS[form](content := coco())
    file = text(tmp_path / "data" / "labels.json", content)
    changed = crossteach.prepare(file, tmp_path / "changed")
    assert (changed["classes"], changed["splits"]) == (clean["classes"], clean["splits"])
    assert list(read(file).values()) == list(TRUTH.values())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks(encoding, tmp_path, read):
    text(pictures(tmp_path) / "labels.json", coco(), encoding)
    assert read(tmp_path) == TRUTH


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("labels.json", "."),
        ("labels.json", "images"),
        ("annotations/instances_train2017.json", "train2017"),
        ("annotations/instances_train2017.json", "images/train2017"),
        ("annotations/boxes.json", "photos/day one"),
    ],
)
def test_where_images_lie(labels, images, tmp_path, read):
    pictures(tmp_path / images)
    assert read(text(tmp_path / labels, coco())) == read(tmp_path) == TRUTH


def test_an_absolute_path_that_is_right(tmp_path, read):
    assert read(text(tmp_path / "labels" / "x.json", coco(f"{pictures(tmp_path / 'far' / 'away')}/"))) == TRUTH


def test_a_namesake_from_another_split_is_never_taken(tmp_path, read):
    tmp_path /= "data"
    pictures(tmp_path / "train")
    with pytest.raises(UserError, match="3 broken"):
        read(text(tmp_path / "val.json", coco("val/")))
    pictures(tmp_path / "other")
    with pytest.raises(UserError, match="both"):
        read(text(tmp_path / "labels.json", coco()))


def test_no_annotations_at_all(tmp_path, read):
    assert read(text(pictures(tmp_path) / "x.json", {"images": coco()["images"]})) == {stem: [] for stem in TRUTH}


def test_crowds_are_ignored_regions_and_strays_are_reported(tmp_path):
    content = coco()
    first = content["annotations"][0]
    content["annotations"] += [
        {**first, "iscrowd": 1},
        {**first, "bbox": [70, 30, 30, 30]},
        {**first, "bbox": [90, 0, 5, 5]},
        {**first, "bbox": [5, 5, 0, 5]},
        {**first, "image_id": 404},
        first,
    ]
    summary = crossteach.prepare(text(pictures(tmp_path / "data") / "x.json", content), tmp_path / "out")
    assert (summary["boxes"], summary["ignored"]) == ({"car": 3, "person": 2}, 1)
    assert summary["notes"] == {
        "boxes clipped to their image": 1,
        "boxes dropped: no area": 1,
        "boxes dropped: outside their image": 1,
        "boxes dropped: their image is not listed": 1,
        "boxes that repeat another, kept": 1,
    }


def test_a_stated_size_unlike_the_real_one_is_asked_about(tmp_path, read):
    picture(pictures(tmp_path) / "a.jpg", (160, 80))
    file = text(tmp_path / "x.json", coco())
    with pytest.raises(UserError, match=r"x\.json says that a\.jpg is 80×40, but it is 160×80"):
        read(file)
    assert read(file, box_frame="actual") == TRUTH
    assert read(file, box_frame="stated")["a"][0] == ("car", [16, 8, 80, 40])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["annotations"][0].update(category_id=9), "category_id, 9"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3]), "bbox must be"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3, float("nan")]), "expected numbers"),
        (lambda c: c["annotations"][0].pop("image_id"), "no image_id"),
        (lambda c: c["images"][1].update(id=1), "same image id"),
        (lambda c: c["images"][1].pop("file_name"), "needs id and file_name"),
        (lambda c: c["categories"][1].update(id=1), "two categories"),
        (lambda c: c.pop("images"), "no `images`"),
        (lambda c: each(c, "annotations", lambda _: {"bbox": [0.1, 0.1, 0.5, 0.5]}), "in pixels"),
    ],
)
def test_what_is_in_doubt_names_the_file_and_the_cause(change, message, tmp_path, read):
    change(content := coco())
    with pytest.raises(UserError, match=message) as error:
        read(text(pictures(tmp_path) / "labels.json", content))
    assert "labels.json" in str(error.value)


def test_a_cut_off_file(tmp_path, read):
    with pytest.raises(UserError, match="not valid JSON"):
        read(text(pictures(tmp_path) / "x.json", json.dumps(coco())[:-9]))

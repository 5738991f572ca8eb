import pytest
from hypothesis import given
from hypothesis import strategies as st

import crossteach
from crossteach import UserError
from user_files import SIZE, TRUTH, picture, pictures, text, understood, yolo_labels, yolo_row

NAMES = "names: [person, car]\n"


def dataset(folder, yaml=f"train: images/train\n{NAMES}", row=yolo_row):
    pictures(folder / "images" / "train")
    yolo_labels(folder / "labels" / "train", row)
    return text(folder / "data.yaml", yaml)


def polygon(name, box):
    x1, y1, x2, y2 = (value / side for value, side in zip(box, SIZE * 2, strict=True))
    return f"{yolo_row(name, box)[0]} {x1} {y1} {x2} {y1} {(x1 + x2) / 2} {y2}"


ROWS = {
    "polygons": polygon,
    "polygons with a confidence": lambda *box: polygon(*box) + " 0.9",
    "a trailing confidence": lambda *box: yolo_row(*box) + " 0.87",
    "repeated rows": lambda *box: f"{yolo_row(*box)}\n{yolo_row(*box)}",
    "tabs and CRLF": lambda *box: yolo_row(*box).replace(" ", "\t") + " \r\n\r",
    "a class as a float": lambda *box: yolo_row(*box).replace(" ", ".0 ", 1),
    "commas": lambda *box: yolo_row(*box).replace(" ", ","),
    "commas and spaces": lambda *box: yolo_row(*box).replace(" ", ", "),
    "decimal commas": lambda *box: yolo_row(*box).replace(".", ","),
    "comments": lambda *box: f"# made by a script\n{yolo_row(*box)}  # checked",
}


@pytest.mark.parametrize("form", ROWS)
def test_forms_of_a_row(form, tmp_path, read):
    assert read(dataset(tmp_path, row=ROWS[form])) == TRUTH


@pytest.mark.parametrize(
    "yaml",
    [
        "train: images/train\nnames:\n  1: car\n  0: person\n",
        f"\ufefftrain: images/train\r\n{NAMES}",
        f"train: ../images/train\nval: ../images/valid\nroboflow: {{version: 1}}\n{NAMES}",
        f"path: /home/someone/gone\ntrain: images/train\nval:\n{NAMES}",
        f"path: ../datasets/mine\ntrain: [images/train/]\n{NAMES}",
        f"train: C:\\data\\images\\train\n{NAMES}",
        f"train: images/train\nval: images/train\n{NAMES}",
        f"train: Images/Train\ntest: images/test\n{NAMES}",
        f"train: train.txt\n{NAMES}",
    ],
)
def test_forms_of_the_yaml(yaml, tmp_path, read):
    text(tmp_path / "train.txt", "data/images/train/a.jpg\r\n./images/train/b.jpg\n\nimages\\train\\c.jpg")
    assert read(dataset(tmp_path, yaml)) == read(tmp_path) == TRUTH


def test_a_split_that_is_named_and_missing(tmp_path, read):
    with pytest.raises(UserError, match="images/val, which does not exist"):
        read(dataset(tmp_path, f"train: images/train\nval: images/val\n{NAMES}"))


def test_pose_rows_need_their_shape(tmp_path, read):
    def pose(*box):
        return yolo_row(*box) + " 0.9 0.9 2" * 2

    assert read(dataset(tmp_path, f"train: images/train\nkpt_shape: [2, 3]\n{NAMES}", pose)) == TRUTH
    with pytest.raises(UserError, match=r"a\.txt, line 1.*kpt_shape"):
        read(dataset(tmp_path, row=pose))


def test_a_bom_a_missing_file_and_values_just_over_one(tmp_path):
    file = dataset(tmp_path / "data")
    (tmp_path / "data/labels/train/c.txt").unlink()
    text(tmp_path / "data/labels/train/b.txt", "0 0.5 0.5 1.0004 1.0004", "utf-8-sig")
    assert understood(file, tmp_path / "out") == {**TRUTH, "b": [("person", [0, 0, 80, 40])]}
    assert crossteach.prepare(file, tmp_path / "out")["notes"] == {
        "boxes clipped to their image": 1,
        "images without a label file, taken as background": 1,
    }


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [
        (".", ".", "classes.txt"),
        ("images", "labels", "classes.txt"),
        ("images", "labels", "labels/classes.txt"),
        ("obj_train_data", "obj_train_data", "obj.names"),
    ],
)
def test_class_names_and_no_yaml(images, labels, names, tmp_path, read):
    pictures(tmp_path / images)
    yolo_labels(tmp_path / labels)
    text(tmp_path / names, "person\r\ncar\r\n\r\n")
    assert read(tmp_path) == TRUTH


def test_one_splits_folder_takes_its_names_from_above(tmp_path, read):
    pictures(tmp_path / "train" / "images")
    yolo_labels(tmp_path / "train" / "labels")
    with pytest.raises(UserError, match="no class names"):
        read(tmp_path / "train")
    text(tmp_path / "data.yaml", f"train: train/images\n{NAMES}")
    assert read(tmp_path / "train") == TRUTH


def test_names_stay_text_and_download_is_never_run(tmp_path, read):
    file = dataset(
        tmp_path, f"train: images/train\nnames: [no, 010]\ndownload: |\n  open({str(tmp_path / 'ran')!r}, 'w')\n"
    )
    assert [name for name, _ in read(file)["a"]] == ["010", "no"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "no class 2"),
        ("0 40 20 8 8", "not a share"),
        ("0 0.5 0.5", "3 values"),
        ("car 0.5 0.5 0.1 0.1", "expected numbers"),
    ],
)
def test_a_bad_row_names_its_file_and_line(row, message, tmp_path, read):
    file = dataset(tmp_path)
    text(tmp_path / "labels/train/b.txt", f"\n{row}\n")
    with pytest.raises(UserError, match=rf"b\.txt, line 2: .*{message}"):
        read(file)


@given(st.integers(2, 300), st.integers(2, 300), st.data())
def test_a_box_survives_conversion_from_every_format(tmp_path_factory, width, height, data):
    xs, ys = (sorted(data.draw(st.sets(st.integers(0, side), min_size=2, max_size=2))) for side in (width, height))
    (x1, x2), (y1, y2), folder = xs, ys, tmp_path_factory.mktemp("formats")
    if (x2, y2) == (1, 1):
        return  # taken for shares of the image, and refused
    for name in ("yolo/a.png", "coco/a.png", "voc/a.png", "kitti/image_2/a.png"):
        picture(folder / name, (width, height))
    text(folder / "yolo/classes.txt", "x")
    text(
        folder / "yolo/a.txt",
        f"0 {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} {(x2 - x1) / width} {(y2 - y1) / height}",
    )
    annotation = {"image_id": 1, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
    lists = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "x"}],
        "annotations": [annotation],
    }
    text(folder / "coco/a.json", lists)
    corners = f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
    text(folder / "voc/a.xml", f"<annotation><object><name>x</name><bndbox>{corners}</bndbox></object></annotation>")
    text(folder / "kitti/label_2/a.txt", f"x 0 0 0 {x1} {y1} {x2} {y2} 0 0 0 0 0 0 0")
    for name in ("yolo", "coco", "voc", "kitti"):
        assert understood(folder / name, folder / "out" / name) == {"a": [("x", [x1, y1, x2, y2])]}

import pytest

import crossteach
from crossteach import UserError
from user_files import TRUTH, picture, pictures, text, voc

PART = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
FORMS = {
    "parts": lambda xml: xml.replace("<object>", f"<object>{PART}"),
    "decimals": lambda xml: xml.replace("</xm", ".0</xm"),
    "size 0": lambda xml: xml.replace(">80<", ">0<").replace("<height>40", "<height>0"),
    "a wrong filename": lambda xml: xml.replace("a.jpg", "b.jpg"),
    "no difficult": lambda xml: xml.replace("<difficult>0</difficult>", ""),
    "white space": lambda xml: "\n <?xml version='1.0'?>" + xml.replace(">", ">\r\n "),
    "a namespace": lambda xml: xml.replace("<annotation>", '<annotation xmlns="urn:tool" verified="yes">'),
    "comments and CDATA": lambda xml: xml.replace("<name>car", "<!-- x --><name><![CDATA[car]]>"),
    "a BOM": lambda xml: "\ufeff" + xml,
}


def dataset(root, change=lambda xml: xml, labels="Annotations", images="JPEGImages"):
    for stem in TRUTH:
        text(root / labels / f"{stem}.xml", change(voc(stem)))
    pictures(root / images)
    return root


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_a_file(form, tmp_path, read):
    assert read(dataset(tmp_path, FORMS[form])) == TRUTH


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations", "images"),
        (".", "."),
        ("train", "train"),
        ("VOC2012/Annotations", "VOC2012/JPEGImages"),
        ("VOCdevkit/VOC2007/Annotations", "VOCdevkit/VOC2007/JPEGImages"),
    ],
)
def test_layouts(labels, images, tmp_path, read):
    assert read(dataset(tmp_path, labels=labels, images=images)) == TRUTH


def test_a_declared_encoding_and_difficult(tmp_path, read):
    content = voc("b").replace("person", "行人").replace("<difficult>0", "<difficult>1")
    text(dataset(tmp_path) / "Annotations/b.xml", '<?xml version="1.0" encoding="GBK"?>' + content, "gbk")
    assert read(tmp_path)["b"] == [("?行人", [0, 0, 20, 10])]


def test_a_renamed_xml_file_is_matched_by_its_filename(tmp_path, read):
    (dataset(tmp_path) / "Annotations/a.xml").rename(tmp_path / "Annotations/first.xml")
    picture(tmp_path / "SegmentationClass" / "a.png")
    assert read(tmp_path) == TRUTH


def test_image_sets_are_the_splits(tmp_path):
    root = dataset(tmp_path / "data")
    for name, listed in {"train": "a\r\n", "val": "b", "trainval": "a\nb\n", "car_train": "a  1\n"}.items():
        text(root / "ImageSets" / "Main" / f"{name}.txt", listed)
    splits = crossteach.prepare(root, tmp_path / "out")["splits"]
    assert {name: split["boxes"] for name, split in splits.items()} == {
        "train": {"car": 1, "person": 1},
        "val": {"person": 1},
        "unlisted": {},
    }
    assert crossteach.prepare(root, tmp_path / "out", split="train+validation")["images"] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda xml: xml[:-5], "not valid XML"),
        (lambda xml: xml.replace("<xmin>9</xmin>", ""), "expected numbers"),
        (lambda xml: xml.replace("<name>car</name>", ""), "needs a <name>"),
    ],
)
def test_a_bad_file_is_named(change, message, tmp_path, read):
    with pytest.raises(UserError, match=rf"a\.xml.*{message}"):
        read(dataset(tmp_path, change))

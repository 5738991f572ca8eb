import numpy as np
import pytest
from PIL import Image, ImageOps

import crossteach
from crossteach import UserError
from crossteach.importers.pictures import check_decodes
from crossteach_trainers.data.images import open_image, to_rgb
from user_files import TRUTH, coco, picture, pictures, rows, text

RAMP = np.tile(np.linspace(0, 255, 80).round().astype(np.uint8), (40, 1))
GREY = Image.fromarray(RAMP)


def pixels(row):
    return np.asarray(to_rgb(open_image(row.image))).astype(int)


SAVERS = {
    "grey.png": GREY.save,
    "sixteen-bit.png": Image.fromarray(RAMP.astype(np.uint16) * 257).save,
    "twelve-in-sixteen.tif": Image.fromarray(RAMP.astype(np.uint16) * 16).save,
    "float.tiff": Image.fromarray(RAMP.astype(np.float32) / 255).save,
    "alpha.png": GREY.convert("RGBA").save,
    "grey-alpha.png": GREY.convert("LA").save,
    "cmyk.jpg": GREY.convert("CMYK").save,
    "palette.png": lambda path: GREY.convert("P").save(path, transparency=bytes([255] * 200)),
    "phone.jpg": lambda path: GREY.save(path, "MPO", save_all=True, append_images=[ImageOps.invert(GREY)]),
    "web.webp": lambda path: GREY.save(path, lossless=True),
    "bitmap.bmp": GREY.save,
    "UPPER.JPG": GREY.save,
    "really-png.jpg": lambda path: GREY.save(path, "PNG"),
    "größe 猫 [b].png": GREY.save,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("max_size", [None, 64])
@pytest.mark.parametrize("name", SAVERS)
def test_a_form_of_image_gives_the_same_picture(name, max_size, tmp_path):
    (tmp_path / "data").mkdir()
    SAVERS[name](tmp_path / "data" / name)
    crossteach.prepare(tmp_path / "data", tmp_path / "out", max_size)
    [row] = rows(tmp_path / "out")[1]
    assert (row.name, row.width, row.height) == (name, 80, 40)
    expected = np.asarray(GREY.resize((64, 32)) if max_size else GREY)
    assert np.abs(pixels(row) - expected[..., None]).max() <= 4


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_keeps_boxes_on_their_objects(orientation, tmp_path):
    stored, exif = Image.new("RGB", (80, 40)), Image.Exif()
    stored.paste("white", (8, 4, 40, 20))
    exif[0x0112] = orientation
    (tmp_path / "data").mkdir()
    stored.save(tmp_path / "data" / "a.jpg", exif=exif, quality=95)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "data" / "a.jpg")).point(lambda value: 255 * (value > 127))
    content = coco(truth={"a": [("car", upright.getbbox())]})
    content["images"][0].update(width=upright.width, height=upright.height)
    cases = [(content, {})]
    if upright.size != stored.size:  # labelled by a tool that does not turn images
        cases.append((coco(truth={"a": [("car", [8, 4, 40, 20])]}), {"box_frame": "stated"}))
        with pytest.raises(UserError, match="EXIF"):
            crossteach.prepare(text(tmp_path / "data" / "x.json", cases[1][0]), tmp_path / "out")
    for labels, options in cases:
        crossteach.prepare(text(tmp_path / "data" / "x.json", labels), tmp_path / "out", **options)
        [row] = rows(tmp_path / "out")[1]
        assert (row.width, row.height) == upright.size
        assert row.boxes.tolist() == [list(upright.getbbox())]
        assert Image.fromarray(pixels(row)[..., 0] > 127).getbbox() == upright.getbbox()


def test_nested_folders_mixed_sizes_and_clutter(tmp_path):
    folder = tmp_path / "data"
    picture(folder / "a.jpg", (30, 50))
    picture(folder / "train" / "deep" / "a.png", (64, 8))
    for clutter in ("__MACOSX/._a.jpg", "._a.jpg", "Thumbs.db", ".DS_Store", ".ipynb_checkpoints/a.jpg", "notes.txt"):
        text(folder / clutter, "x")
    (folder / "train" / "loop").symlink_to(folder)
    assert crossteach.prepare(folder, tmp_path / "out")["format"] == "images"
    assert [row[:1] + row[3:5] for row in rows(tmp_path / "out")[1]] == [("a.jpg", 30, 50), ("train/deep/a.png", 64, 8)]


def test_broken_images_are_all_named_or_skipped(tmp_path, read):
    file = text(pictures(tmp_path) / "x.json", coco(truth={**TRUTH, "missing": [], "empty": []}))
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:1200])
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(UserError, match=r"(?s)3 broken.*b\.jpg.*truncated.*empty\.jpg.*missing\.jpg.*--skip-broken"):
        read(file)
    assert read(file, skip_broken=True) == {"a": TRUTH["a"], "c": []}


def test_a_damaged_jpeg_is_refused_exactly_if_it_would_fail_in_training(tmp_path):
    def fails(function, data):
        try:
            function(data)
        except (OSError, SyntaxError, ValueError):
            return True
        return False

    clean, random, outcomes = picture(tmp_path / "a.jpg").read_bytes(), np.random.default_rng(0), []
    for at in random.integers(170, len(clean), 400).tolist():  # after the size
        data = clean[:at] + bytes([random.choice([255, 0, 7]), random.integers(256)]) + clean[at + 2 :]
        outcomes.append(fails(lambda data: to_rgb(open_image(data)), data))
        assert fails(lambda data: check_decodes(data, open_image(data)), data) == outcomes[-1]
    assert 0 < sum(outcomes) < 400


def test_a_smaller_copy_keeps_boxes_in_original_pixels(tmp_path, read):
    assert read(text(pictures(tmp_path) / "x.json", coco()), max_size=40) == TRUTH

"""Video, YOLO labels and drawn copies."""

import numpy as np
import pytest
from PIL import Image

import crossteach
import tiny
from crossteach.importers import videos
from crossteach.predictions import Yolo
from crossteach_trainers.detectors.store import save_model
from user_files import text, video


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_model(path := tmp_path_factory.mktemp("model") / "model.safetensors", tiny.detector(classes=("no", "é: b")))
    return path


def counting(count):
    """Each frame's left half tells its number, and its right half is white."""
    frames = np.full((count, 48, 64, 3), 255, np.uint8)
    frames[:, :, :32] = 4 * np.arange(count)[:, None, None, None]
    return list(map(Image.fromarray, frames))


def test_frames_are_sampled_evenly_and_upright(tmp_path, monkeypatch):
    clip = str(video(tmp_path / "clip.MOV", counting(50), rotation=90))
    taken = dict(videos.frames(clip, None))
    assert list(taken) == list(range(0, 50, 5))
    for number, picture in taken.items():  # turned anticlockwise, the left half is at the bottom
        assert picture.size == (48, 64)
        assert (picture.getpixel((9, 60))[0], picture.getpixel((9, 4))[0]) == pytest.approx((4 * number, 255), abs=4)
    assert [number for number, _ in videos.frames(clip, 1)] == [0, 25]
    monkeypatch.setattr(videos, "MOST_SAMPLED", 4)
    assert [number for number, _ in videos.frames(clip, None)] == [0, 13, 26, 39]


def test_a_folder_may_mix_images_and_videos_and_a_broken_one_is_named(tmp_path):
    video(tmp_path / "camera" / "a.mkv", counting(10))
    counting(1)[0].save(tmp_path / "camera" / "b.jpg")
    assert crossteach.prepare(tmp_path / "camera", tmp_path / "shards")["images"] == 3
    text(tmp_path / "camera" / "list.mp4", "ffconcat version 1.0\nfile a.mkv\n")
    with pytest.raises(crossteach.UserError, match=r"list\.mp4 is damaged"):
        crossteach.prepare(tmp_path / "camera", tmp_path / "shards")


def test_every_frame_is_predicted_drawn_and_labelled_for_yolo(model, tmp_path, read):
    video(tmp_path / "clip.mp4", counting(7), rate=10)
    counting(1)[0].save(tmp_path / "still.webp")
    for _ in range(2):  # its own output is not taken for input
        coco = crossteach.predict(model, tmp_path, tmp_path / "labels-out", 0.0, labels="yolo", draw=tmp_path / "drawn")
    assert [image["file_name"] for image in coco["images"]] == [
        *(f"clip.mp4/frame_{n:06}.jpg" for n in range(7)),
        "still.webp",
    ]
    assert len(list(videos.frames(drawn := str(tmp_path / "drawn" / "clip.mp4"), 99))) == 7
    assert videos.frame_rate(drawn, 99) == 10
    assert np.asarray(Image.open(tmp_path / "drawn" / "still.jpg")).std(2).max() > 30  # grey but for the boxes

    again = crossteach.prepare(tmp_path / "labels-out" / "data.yaml", tmp_path.with_name("again"))
    assert (again["images"], again["classes"]) == (8, ["no", "é: b"])
    assert sum(again["boxes"].values()) == len(coco["annotations"])
    label, x, y, w, h = map(float, (tmp_path / "labels-out/labels/clip.mp4/frame_000000.txt").read_text().split()[:5])
    first = coco["annotations"][0]
    assert [label + 1, 64 * (x - w / 2), 48 * (y - h / 2), 64 * w, 48 * h] == pytest.approx(
        [first["category_id"], *first["bbox"]], abs=0.02
    )


def test_names_do_not_choose_where_files_go(model, tmp_path):
    folder = Yolo(tmp_path / "out", ["a"])
    names = ["../../x.jpg", "/abs/y.png", "abs\\y.jpg", ".."]
    assert [folder.stem(name) for name in names] == ["x", "abs/y", "abs/y-2", "image"]
    text(tmp_path / "mine" / "keep.txt", "")
    with pytest.raises(crossteach.UserError, match="not an earlier prediction"):
        crossteach.predict(model, tmp_path, draw=tmp_path / "mine")

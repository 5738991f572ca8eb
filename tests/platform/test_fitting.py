import pytest
from PIL import Image

import tiny
from crossteach.fitting import fit_size
from crossteach_trainers.config import DataConfig
from crossteach_trainers.data.dataset import Dataset


@pytest.mark.parametrize(
    ("default", "image", "box", "expected"),
    [
        (224, 640, 32, (320, 288)),  # 16 pixels at half the size
        (224, 96, 40, (224, None)),
        (640, 320, 100, (320, None)),
        (640, 320, 10, (512, None)),
        (640, 320, 4, (640, None)),
        (640, 96, 40, (224, None)),
    ],
)
def test_the_size_suits_the_objects_and_the_images(default, image, box, expected, tmp_path):
    row = tiny.row(Image.new("RGB", (image, image // 2)), [[0, 0, box, box]], [0])
    fitted = fit_size(DataConfig(size=default), Dataset(tiny.shards(tmp_path, [row])))
    assert (fitted.size, fitted.crop) == expected

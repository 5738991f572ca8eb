"""`demo`: the whole job on generated scenes, ending with a picture."""

from pathlib import Path
from typing import Any

from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.engine.job import BURN_IN, MODEL

from .console import say
from .datasets import open_data
from .drawing import marks_of, save_sheet, tile
from .experiment import train
from .inference import Predictor
from .machine import absolute
from .scenes import write_scenes
from .settings import RECIPES, data_spec

SIZE = 96
IMAGES = {"source_train": 600, "source_val": 100, "target_train": 600, "target_val": 200}
PICTURED = 5


def demo(out: str | Path = "runs/demo") -> dict[str, Any]:
    """Train on clear scenes and adapt to hazy, noisy ones. Returns the run's result, with the `picture`'s path."""
    folder = absolute(out)
    say(f"Drawing scenes into {folder / 'scenes'}.")
    files = {
        name: write_scenes(folder / "scenes", name, count, SIZE, name.startswith("target"), seed)
        for seed, (name, count) in enumerate(IMAGES.items())
    }
    result = train(
        RECIPES / "demo.yaml",
        source=files["source_train"],
        source_val=files["source_val"],
        target=folder / "scenes" / "target_train",
        target_val=files["target_val"],
        out=folder,
    )
    images = Dataset(open_data(data_spec(files["target_val"]), "val").unlabelled())
    tiles = []
    for title, file in (("Before: trained on clear scenes", BURN_IN), ("After: adapted with no labels", MODEL)):
        model = Predictor(folder / file)
        for row, found in model.detect(map(images.__getitem__, range(PICTURED)), min_score=model.min_score):
            boxes = zip(*(part.tolist() for part in found), strict=True)
            tiles.append(tile(row, marks_of(boxes, model.classes), title))
    save_sheet(picture := folder / "before-after.jpg", tiles, PICTURED)
    return {**result, "picture": str(picture)}

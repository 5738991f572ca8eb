"""Using a model outside crossteach, and comparing its boxes with ours."""

import json

import numpy as np
from PIL import Image

from crossteach.inference import Predictor
from crossteach_trainers.data.shards import Row


def wide_and_tall(scenes, folder, side):
    """Two scenes side by side and two stacked, with sides that are no multiples of 32."""
    folder.mkdir()
    parts = [np.asarray(Image.open(file)) for file in sorted(scenes.iterdir())[:4]]
    wide = Image.fromarray(np.hstack(parts[:2])).resize((side, round(0.55 * side)))
    tall = Image.fromarray(np.vstack(parts[2:])).resize((round(0.55 * side), side))
    for name, image in (("wide", wide), ("tall", tall)):
        image.save(folder / f"{name}.png")
    return sorted(folder.iterdir())


def from_onnx(file, image):
    """With nothing but the file's metadata to go by."""
    import onnxruntime

    session, picture = onnxruntime.InferenceSession(file), Image.open(image)
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    scale = about["preprocessing"]["longer_side"] / max(picture.size)
    resized = picture.resize([round(side * scale) for side in picture.size], Image.Resampling.BILINEAR)
    boxes, scores, labels = session.run(None, {"image": np.asarray(resized, np.float32).transpose(2, 0, 1)[None] / 255})
    return {"boxes": boxes / scale, "scores": scores, "labels": [about["classes"][label] for label in labels]}


def assert_agree(model, image, theirs, least=0.0, pixels=0.1, score=0.002, precision="fp32"):
    """Our best boxes above `least` are among theirs, each with its best class."""
    predictor = Predictor(model, precision)
    [(_, ours)] = predictor.detect([Row("", image.read_bytes(), b"", *Image.open(image).size)], min_score=least)
    assert len(ours.scores)
    firsts = np.sort(np.unique(ours.xyxy, return_index=True, axis=0)[1])[:5]
    for box, label, own in zip(*(part[firsts] for part in ours), strict=True):
        same = (np.abs(np.array(theirs["boxes"]) - box).max(1) < pixels) & (
            np.abs(np.array(theirs["scores"]) - own) < score
        )
        assert (same & (np.array(theirs["labels"]) == predictor.classes[label])).any(), (box, own, theirs)

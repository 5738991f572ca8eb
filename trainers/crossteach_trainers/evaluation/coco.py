"""COCO's average precision, through faster-coco-eval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from ..data.dataset import Dataset
from ..data.shards import ANY_CLASS
from .inference import MOST_BOXES, Found


def _coco_box(xyxy: list[float]) -> dict[str, Any]:
    x1, y1, x2, y2 = xyxy
    return {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}


def coco_scores(found: Sequence[Found], data: Dataset, classes: Sequence[str]) -> dict[str, Any]:
    """AP50 and AP50:95 in percent, as means over the classes that have boxes, and for each of those."""
    truth, detections = [], []
    for image, boxes in enumerate(found):
        for xyxy, label, ignored in zip(*(part.tolist() for part in data.labels(image)), strict=True):
            for category in range(len(classes)) if label == ANY_CLASS else [label]:
                truth.append({"image_id": image, "category_id": category, "iscrowd": int(ignored), **_coco_box(xyxy)})
        for xyxy, label, score in zip(*(part.tolist() for part in boxes), strict=True):
            detections.append({"image_id": image, "category_id": label, "score": score, **_coco_box(xyxy)})

    def collection(annotations: list[dict[str, Any]]) -> COCO:
        return COCO(
            {
                "images": [{"id": image} for image in range(len(found))],
                "categories": [{"id": label} for label in range(len(classes))],
                "annotations": [{"id": number, **box} for number, box in enumerate(annotations, 1)],
            },
            use_deepcopy=False,
        )

    evaluator = COCOeval_faster(collection(truth), collection(detections), "bbox", print_function=lambda *_: None)
    evaluator.params.maxDets = [MOST_BOXES]
    evaluator.params.areaRng, evaluator.params.areaRngLbl = [[0, 1e12]], ["all"]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, 0]  # [IoU thresholds, recalls, classes]; -1 without boxes
    present = np.flatnonzero(precision[0, 0] >= 0)
    return {
        **_averages(precision[..., present]),
        "per_class": {classes[label]: _averages(precision[..., label]) for label in present},
        "rule": "coco",
        "network": "teacher",
    }


def _averages(precision: NDArray[np.float64]) -> dict[str, float]:
    if not precision.size:
        return {"ap50": 0.0, "ap": 0.0}
    return {"ap50": round(100 * float(precision[0].mean()), 3), "ap": round(100 * float(precision.mean()), 3)}

"""COCO's average precision, through faster-coco-eval."""

from collections.abc import Sequence
from typing import Any

from faster_coco_eval import COCO, COCOeval_faster

from ..data.dataset import Dataset
from ..data.shards import ANY_CLASS
from .inference import Found


def _coco_box(xyxy: list[float]) -> dict[str, Any]:
    x1, y1, x2, y2 = xyxy
    return {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}


def coco_precision(found: Sequence[Found], data: Dataset, classes: int) -> dict[int, list[float]]:
    """For each class that has boxes, its AP at IoU 0.5, 0.55, …, 0.95."""
    truth, detections = [], []
    for image, boxes in enumerate(found):
        for xyxy, label, ignored in zip(*(part.tolist() for part in data.labels(image)), strict=True):
            for category in range(classes) if label == ANY_CLASS else [label]:
                truth.append({"image_id": image, "category_id": category, "iscrowd": int(ignored), **_coco_box(xyxy)})
        for xyxy, label, score in zip(*(part.tolist() for part in boxes), strict=True):
            detections.append({"image_id": image, "category_id": label, "score": score, **_coco_box(xyxy)})

    def collection(annotations: list[dict[str, Any]]) -> COCO:
        return COCO(
            {
                "images": [{"id": image} for image in range(len(found))],
                "categories": [{"id": label} for label in range(classes)],
                "annotations": [{"id": number, **box} for number, box in enumerate(annotations, 1)],
            },
            use_deepcopy=False,
        )

    evaluator = COCOeval_faster(collection(truth), collection(detections), "bbox", print_function=lambda *_: None)
    evaluator.params.maxDets = [100]  # of each class in an image
    evaluator.params.areaRng, evaluator.params.areaRngLbl = [[0, 1e12]], ["all"]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, 0]  # [IoU thresholds, recalls, classes]; -1 without boxes
    return {label: precision[..., label].mean(1).tolist() for label in range(classes) if precision[0, 0, label] >= 0}

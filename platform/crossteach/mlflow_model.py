"""The MLflow model, as code: MLflow stores this file beside the weights and runs it on loading."""

from pathlib import Path
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from crossteach_trainers.config import RunConfig
from crossteach_trainers.data.images import open_image, upright_size
from crossteach_trainers.data.shards import Row
from crossteach_trainers.detectors.store import load_model
from crossteach_trainers.engine.runtime import Runtime
from crossteach_trainers.evaluation.inference import Rows, detect_all


class DetectorModel(PythonModel):  # type: ignore[misc]
    _skip_type_hint_validation = True  # the signature says what goes in and out

    def load_context(self, context: Any) -> None:
        detector, self.min_score, *_ = load_model(Path(context.artifacts["model"]))
        self.runtime = Runtime.choose(RunConfig())
        self.detector = self.runtime.place(detector.for_inference())

    def predict(self, context: Any, model_input: Any, params: Any = None) -> Any:
        """From a column `image` of files' bytes to each one's boxes (x1, y1, x2, y2), labels and scores."""
        rows = Rows(Row("", data, b"", *upright_size(open_image(data))) for data in model_input["image"])
        least = params["min_score"] if params and params["min_score"] >= 0 else self.min_score
        classes = self.detector.spec.classes
        return [
            {
                "boxes": found.xyxy.tolist(),
                "labels": [classes[i] for i in found.labels],
                "scores": found.scores.tolist(),
            }
            for found in detect_all(self.detector, rows, self.runtime, least)
        ]


set_model(DetectorModel())

"""What a run tells whoever started it. Steps count from the start of burn-in."""

from dataclasses import asdict, dataclass, field
from typing import Any, get_args

ROWS = ("burn_in", "target_turn", "target_bn", "target_zoom", "final")  # of a result
Scores = dict[str, dict[str, Any]]  # by validation split: ap50, ap, per_class, rule, network


@dataclass(frozen=True)
class Progress:
    """Means over the steps since the last one of these."""

    stage: str
    step: int
    step_seconds: float
    metrics: dict[str, float]
    class_metrics: dict[str, list[float]]


@dataclass(frozen=True)
class Saved:
    step: int
    path: str


@dataclass(frozen=True)
class Scored:
    row: str  # one of ROWS or, during adaptation, teacher
    step: int
    scores: Scores
    estimate: float | None = None  # of its quality on the target, from no target label

    @property
    def is_teacher(self) -> bool:
        """Whether it lies on the curve from burn-in to the end. The others are baselines beside it."""
        return self.row in ("burn_in", "teacher", "final")


@dataclass(frozen=True)
class Notice:
    text: str
    chosen: dict[str, str] = field(default_factory=dict)  # settings that the run decided for itself


@dataclass(frozen=True)
class Delivered:
    """Which model the run hands over, and what a report needs to show it."""

    row: str
    step: int
    scores: Scores
    estimate: float | None
    reason: str
    # Target images by `index`, with boxes `before` and `after` as [x1, y1, x2, y2, label, score].
    examples: list[dict[str, Any]]
    harmony: dict[str, list[list[float]]]  # `before` and `after`: [score, IoU] of detections on source validation


Event = Progress | Saved | Scored | Notice | Delivered
EVENTS: dict[str, type[Event]] = {kind.__name__: kind for kind in get_args(Event)}


def as_json(event: Event) -> dict[str, Any]:
    return {"event": type(event).__name__, **asdict(event)}


def from_json(values: dict[str, Any]) -> Event:
    return EVENTS[values["event"]](**{name: value for name, value in values.items() if name != "event"})

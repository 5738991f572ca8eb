"""What a run tells whoever started it. Steps count from the start of burn-in."""

from dataclasses import dataclass, field
from typing import Any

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
    row: str  # burn_in, target_bn, teacher (during adaptation) or final
    step: int
    scores: Scores


@dataclass(frozen=True)
class Notice:
    text: str
    chosen: dict[str, str] = field(default_factory=dict)  # settings that the run decided for itself


Event = Progress | Saved | Scored | Notice

"""The named rules that rank models. Higher is better in each."""

from typing import Any, NamedTuple

from crossteach_trainers.errors import UserError


class Objective(NamedTuple):
    name: str
    title: str
    split: str | None = None  # None: the label-free score
    kind: str = "ap50"

    def value(self, scores: dict[str, Any], estimate: float | None) -> float:
        return float(estimate or 0.0) if self.split is None else float(scores[self.split][self.kind])

    @property
    def caveat(self) -> str:
        if self.split == "target_val":
            return f"Chosen with target labels, by {self.title}, so the best target score here is optimistic."
        return f"Ranked by {self.title}. No target label had a say."


OBJECTIVES = {
    each.name: each
    for each in (
        Objective("label-free", "the label-free score"),
        Objective("target-ap50", "target AP50", "target_val"),
        Objective("target-ap", "target AP50:95", "target_val", "ap"),
        Objective("source-ap50", "source AP50", "source_val"),
    )
}


def find_objective(name: str, has_target_labels: bool) -> Objective:
    if name not in OBJECTIVES:
        raise UserError(f"Unknown --objective {name!r}. There are: {', '.join(OBJECTIVES)}.")
    if OBJECTIVES[name].split == "target_val" and not has_target_labels:
        raise UserError(f"--objective {name} needs labelled target images: give --target-val.")
    return OBJECTIVES[name]

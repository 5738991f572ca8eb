"""Which of a run's models to deliver. No target label has a say."""

from collections.abc import Sequence

from .events import Scored

MARGIN = 2.0  # a smaller difference in the label-free score is noise
NAMES = {
    "burn_in": "the source-trained model",
    "target_turn": "the source-trained model on upright images",
    "target_bn": "the source-trained model with the target's BatchNorm statistics",
    "target_zoom": "the source-trained model at the target's size",
    "teacher": "the teacher at step {step:,}",
    "final": "the final teacher",
}


def named(scored: Scored) -> str:
    return NAMES[scored.row].format(step=scored.step)


def merit(scored: Scored) -> float:
    return scored.estimate or 0.0


def choose(final: Scored, earlier: Sequence[Scored]) -> tuple[Scored, str]:
    """The choice, and the reason for it. The first of `earlier` is the burn-in."""
    best = max(earlier, key=merit)
    if merit(best) > merit(final) + MARGIN:
        return best, f"its label-free score is {merit(best):.1f}, and the final teacher's only {merit(final):.1f}"
    return final, (
        f"its label-free score is {merit(final):.1f}, the source-trained model's is {merit(earlier[0]):.1f}, "
        "and no earlier model is clearly better"
    )

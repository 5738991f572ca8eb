"""What a run decides for itself before it adapts, from no target label. Each says what it chose."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace

from ..config import AdaptConfig, BatchNorm, Config
from ..methods import METHODS
from ..methods.base import Method
from ..methods.supervised import BASELINES
from .events import Event, Notice, Scored
from .probe import Probe
from .selection import MARGIN, merit

LEAST_TELLING = 15.0  # a lower label-free score does not follow AP


def settled(
    config: Config, kind: type[Method], inverted: bool, scored: Sequence[Scored], probes: Iterable[Probe]
) -> Generator[Event, None, AdaptConfig]:
    """`config.adapt`, with `invert` and `batch_norm` decided.

    `scored` and `probes` are of the burn-in on upright images, with the source's statistics and then the target's.
    """
    stage = config.adapt
    allowed = config.method in METHODS or bool(stage.invert)  # a user's own may show the student the weak view too
    invert = inverted and allowed and kind not in BASELINES and stage.batch_norm != "target"
    if invert:
        found = "The detector finds more in negatives of the target's images than in the images"
        yield Notice(
            f"{'adapt.invert is true' if stage.invert else found}, so the teacher is shown negatives. "
            "The adapted model takes the images as they are.",
            {"adapt.invert": "true"},
        )
    statistics = stage.batch_norm
    score = list(map(merit, scored))
    if statistics == "auto" and (invert or (kind.joins_domains and not _clearly_rises(score))):
        statistics = "mixed"
    elif statistics == "auto" and kind.uses_target:
        statistics = yield from choose_statistics(score, [probe.confidence() for probe in probes], kind.joins_domains)
    return replace(stage, invert=invert, batch_norm=statistics)


def _clearly_rises(score: Sequence[float]) -> bool:
    return score[0] >= LEAST_TELLING and score[1] > score[0] + MARGIN


def choose_statistics(
    score: Sequence[float], confidence: Sequence[float], joins_domains: bool = False
) -> Generator[Event, None, BatchNorm]:
    """The target's statistics undo a change of appearance, but distort when its images hold other things.

    Each measure is with the source's statistics, and then with the target's. Confidence decides where the score cannot.
    """
    surer = confidence[1] >= confidence[0]
    if joins_domains:  # that cures a blind teacher, but not one that is sure of its mistakes
        wanted = _clearly_rises(score) and not surer
    else:
        wanted = _clearly_rises(score) or (surer and score[1] > score[0] - MARGIN)
    choice: BatchNorm = "target" if wanted else "mixed"
    yield Notice(
        f"The label-free score goes from {score[0]:.1f} to {score[1]:.1f} with the target's BatchNorm statistics, and "
        f"confidence on its images from {confidence[0]:.2f} to {confidence[1]:.2f}, so adapt.batch_norm is {choice}.",
        {"adapt.batch_norm": choice},
    )
    return choice


def turn_notice(turn: int, config: Config) -> Notice:
    found = "The detector finds far more in the target's images once they are turned"
    return Notice(
        f"{found if config.adapt.target_turn is None else f'adapt.target_turn is {turn}'}, so the adapted model turns "
        f"each image {turn}° clockwise, and its boxes back. Give it images as the target's camera takes them. An "
        "export for Ultralytics cannot do that. adapt.target_turn=0 would turn nothing.",
        {"adapt.target_turn": str(turn)},
    )


def zoom_notice(zoom: float, config: Config) -> Notice:
    given, size = config.adapt.target_zoom, config.data.size
    found = f"The target's objects look {'smaller' if zoom > 1 else 'larger'} than the source's"
    return Notice(
        f"{found if given is None else f'adapt.target_zoom is {given:g}'}, so the adapted model takes images at "
        f"{round(zoom * size)} pixels. adapt.target_zoom=1 would keep {size}.",
        {"adapt.target_zoom": f"{zoom:.3g}"},
    )

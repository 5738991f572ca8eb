"""What a run decides for itself before it adapts, from no target label. Each says what it chose."""

from collections.abc import Generator

from ..config import BatchNorm, Config
from .events import Event, Notice


def choose_statistics(with_source: float, with_target: float) -> Generator[Event, None, BatchNorm]:
    """The target's statistics undo a change of appearance, but distort when its images hold other things.

    They are taken if they raise the label-free score. If not, both domains share theirs.
    """
    choice: BatchNorm = "target" if with_target > with_source else "mixed"
    yield Notice(
        f"The label-free score is {with_source:.1f} with the source's BatchNorm statistics and "
        f"{with_target:.1f} with the target's, so adapt.batch_norm is {choice}.",
        {"adapt.batch_norm": choice},
    )
    return choice


def zoom_notice(zoom: float, config: Config) -> Notice:
    given, size = config.adapt.target_zoom, config.data.size
    found = f"The target's objects look {'smaller' if zoom > 1 else 'larger'} than the source's"
    return Notice(
        f"{found if given is None else f'adapt.target_zoom is {given:g}'}, so the adapted model takes images at "
        f"{round(zoom * size)} pixels. adapt.target_zoom=1 would keep {size}.",
        {"adapt.target_zoom": f"{zoom:.3g}"},
    )

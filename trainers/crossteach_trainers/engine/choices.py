"""What a run decides for itself before it adapts, from no target label. Each says what it chose."""

from collections.abc import Generator, Sequence

from ..config import BatchNorm, Config
from .events import Event, Notice


def choose_statistics(score: Sequence[float], confidence: Sequence[float]) -> Generator[Event, None, BatchNorm]:
    """The target's statistics undo a change of appearance, but distort when its images hold other things.

    Each measure is with the source's statistics, and then with the target's. Either alone can be fooled.
    """
    choice: BatchNorm = "target" if score[1] > score[0] and confidence[1] >= confidence[0] else "mixed"
    yield Notice(
        f"The label-free score goes from {score[0]:.1f} to {score[1]:.1f} with the target's BatchNorm statistics, and "
        f"confidence on its images from {confidence[0]:.2f} to {confidence[1]:.2f}, so adapt.batch_norm is {choice}.",
        {"adapt.batch_norm": choice},
    )
    return choice


def inversion_notice(config: Config) -> Notice:
    found = "The detector finds more in negatives of the target's images than in the images"
    return Notice(
        f"{found if config.adapt.invert is None else 'adapt.invert is true'}, so the teacher is shown negatives. "
        "The adapted model takes the images as they are.",
        {"adapt.invert": "true", **({"adapt.batch_norm": "mixed"} if config.adapt.batch_norm == "auto" else {})},
    )


def zoom_notice(zoom: float, config: Config) -> Notice:
    given, size = config.adapt.target_zoom, config.data.size
    found = f"The target's objects look {'smaller' if zoom > 1 else 'larger'} than the source's"
    return Notice(
        f"{found if given is None else f'adapt.target_zoom is {given:g}'}, so the adapted model takes images at "
        f"{round(zoom * size)} pixels. adapt.target_zoom=1 would keep {size}.",
        {"adapt.target_zoom": f"{zoom:.3g}"},
    )

"""A video's frames, upright."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from .pictures import MOST_PIXELS, BrokenImage

SAMPLED_FPS, MOST_SAMPLED = 5, 1000  # from one video. Neighbouring frames teach little more than one does.
# FFmpeg also reads playlists, which would send it to other files and hosts.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv"}


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import av

    try:
        with (
            Path(path).open("rb") as file,
            av.open(file, "r", options=_CONTAINERS, metadata_errors="ignore") as container,
        ):
            if not container.streams.video:
                raise BrokenImage(f"{path} holds no video.")
            stream = container.streams.video[0]
            if stream.width * stream.height > MOST_PIXELS:
                raise BrokenImage(f"{path} is over the limit of {MOST_PIXELS:,} pixels a frame.")
            stream.thread_type = "AUTO"
            yield stream
    except (av.FFmpegError, OSError) as error:
        raise BrokenImage(
            f"{path} is damaged, or not an MP4, MOV, MKV, WebM, AVI, MPEG, WMV or FLV video: {error.strerror}."
        ) from error


def _rate(stream: Any) -> Fraction:
    return Fraction(stream.average_rate or stream.guessed_rate or 25)


def frame_rate(path: str, fps: float | None) -> Fraction:
    """Of the frames that `frames` gives for this `fps`."""
    with _opened(path) as stream:
        return _rate(stream) / _stride(stream, fps)


def _stride(stream: Any, fps: float | None) -> int:
    if fps is not None:
        return max(1, round(_rate(stream) / fps))
    count = stream.frames or (stream.container.duration or 0) / 1e6 * _rate(stream)
    return max(1, round(_rate(stream) / SAMPLED_FPS), math.ceil(count / MOST_SAMPLED))


def frames(path: str, fps: float | None) -> Iterator[tuple[int, Image.Image]]:
    """Numbered as in the video, about `fps` a second. Unset, they are a sample from all through it."""
    with _opened(path) as stream:
        stride, number = _stride(stream, fps), -1
        for number, frame in enumerate(stream.container.decode(stream)):
            if number % stride == 0:
                yield number, frame.to_image().rotate(frame.rotation, expand=True)
        if number < 0:
            raise BrokenImage(f"{path} has no frame that can be decoded.")

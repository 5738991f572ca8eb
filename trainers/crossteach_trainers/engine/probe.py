"""What a source-trained detector makes of the target's images, turned, resized and as negatives. It reads no label."""

from collections.abc import Callable
from functools import cache, cached_property

from PIL import ImageOps

from ..config import AdaptConfig
from ..data.dataset import Dataset
from ..data.geometry import fit
from ..data.pictures import picture_of, showing
from ..data.turning import TURNS
from ..detectors.base import Detector
from ..evaluation.inference import Found, Rows, detect_all, sample
from ..evaluation.matching import match
from ..evaluation.sizing import Seen, fitting_zoom, whole_cells
from .runtime import Runtime
from .selection import MARGIN

LEAST_PRECISION = 0.25  # on the source. A worse detector's boxes say nothing about the target.
CLEAR_GAIN = 1.0  # in confidence. Where objects lie any way up, turns differ by a few hundredths.
LEAD = 0.25  # of the best turn over the next


def upright_turn(seen: dict[int, Seen]) -> int:
    """One that stands out from all the others. A sensor's stripes can draw false boxes at both quarter turns."""
    *_, second, best = sorted(seen, key=lambda turn: seen[turn].confidence.mean())
    return best if seen[best].surer_than(seen[0], CLEAR_GAIN) and seen[best].surer_than(seen[second], LEAD) else 0


class Probe:
    """Each answer is the one in `given`, if it has one. `least` is the score of a confident detection."""

    def __init__(
        self,
        detector: Detector,
        least: float,
        source_val: Dataset,
        target: Dataset,
        given: AdaptConfig,
        runtime: Runtime,
        label_free: Callable[[Detector], float],
    ) -> None:
        self.detector, self.least, self.given, self.runtime = detector, least, given, runtime
        self.source_val, self.target = source_val, sample(target)
        self._on_target = cache(lambda turn, zoom, inverted: self._seen_by(detector.turned(turn), zoom, inverted))
        self._label_free = cache(lambda zoom: label_free(detector.turned(self.turn).zoomed(zoom)))

    def confidence(self) -> float:
        """The summed scores of a target image's confident detections, on average."""
        return float(self._on_target(self.detector.spec.turn, 1.0, False).confidence.mean())

    @cached_property
    def turn(self) -> int:
        """What makes the target's images upright. The answers below are of those."""
        if self.given.target_turn is not None:
            return self.given.target_turn
        if self._on_source is None:
            return 0
        return upright_turn({turn: self._on_target(turn, 1.0, False) for turn in TURNS})

    def inverted(self, renormalised: Callable[[Detector, bool], Detector]) -> bool:
        """Whether the target is bright where the source is dark.

        `renormalised` gives a detector the statistics of the target's images, or of their negatives.
        """
        if self.given.invert is not None:
            return self.given.invert
        if self._on_source is None:
            return False
        plain, negative = (self._on_target(self.turn, 1.0, inverted) for inverted in (False, True))
        if not negative.surer_than(plain):
            return False
        # A target that is merely dim also gains from its negative, which is brighter. Its own statistics undo that.
        upright = self.detector.turned(self.turn)
        plain, negative = (self._seen_by(renormalised(upright, inverted), 1.0, inverted) for inverted in (False, True))
        return not plain.surer_than(negative, CLEAR_GAIN)

    def zoom(self, inverted: bool = False) -> float:
        size = self.detector.spec.size
        if self.given.target_zoom is not None:
            return whole_cells(self.given.target_zoom, size)
        if self._on_source is None:
            return 1.0
        zoom = fitting_zoom(self._on_source, lambda zoom: self._on_target(self.turn, zoom, inverted), size)
        # Enlarged clutter passes for small objects, but not steadily. The score cannot judge a negative's size.
        fooled = zoom != 1 and not inverted and self._label_free(zoom) < self._label_free(1.0) - MARGIN
        return 1.0 if fooled else zoom

    @cached_property
    def _on_source(self) -> Seen | None:
        """None if too little of it is right."""
        found, seen = self._seen(self.detector.turned(0), rows := sample(self.source_val))
        return seen if match(found, rows, [0.5]).hits.sum() > LEAST_PRECISION * len(seen.labels) else None

    def _seen_by(self, detector: Detector, zoom: float, inverted: bool) -> Seen:
        rows, size = self.target, self.detector.spec.sides(zoom)[0]
        if inverted:
            rows = Rows(showing(row, ImageOps.invert(picture_of(row, size))) for row in rows)
        return self._seen(detector, rows, zoom)[1]

    def _seen(self, detector: Detector, rows: Rows, zoom: float = 1.0) -> tuple[list[Found], Seen]:
        found = detect_all(detector, rows, self.runtime, self.least, zoom=zoom)
        scales = [fit(row.width, row.height, *self.detector.spec.sides(zoom)).width / row.width for row in rows]
        return found, Seen.of(found, scales)

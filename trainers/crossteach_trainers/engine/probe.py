"""What a source-trained detector makes of the target's images, turned, resized and as negatives. It reads no label."""

from functools import cache, cached_property, partial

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

LEAST_PRECISION = 0.25  # on the source. A worse detector's boxes say nothing about the target.
TURNED_GAIN = 1.0  # in confidence. Where objects lie any way up, turns differ by a few hundredths.


def upright_turn(seen: dict[int, Seen]) -> int:
    """One that stands out from all the others. A sensor's stripes can draw false boxes at both quarter turns."""
    *_, second, best = sorted(seen, key=lambda turn: seen[turn].confidence.mean())
    return best if all(seen[best].surer_than(seen[other], TURNED_GAIN) for other in (0, second)) else 0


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
    ) -> None:
        self.detector, self.least, self.given, self.runtime = detector, least, given, runtime
        self.source_val, self.target = source_val, sample(target)
        self._on_target = cache(self._on_target_anew)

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

    def inverted(self) -> bool:
        """Whether the target is bright where the source is dark."""
        if self.given.invert is not None:
            return self.given.invert
        seen = partial(self._on_target, self.turn, 1.0)
        return self._on_source is not None and seen(True).surer_than(seen(False))

    def zoom(self, inverted: bool = False) -> float:
        size = self.detector.spec.size
        if self.given.target_zoom is not None:
            return whole_cells(self.given.target_zoom, size)
        if self._on_source is None:
            return 1.0
        return fitting_zoom(self._on_source, lambda zoom: self._on_target(self.turn, zoom, inverted), size)

    @cached_property
    def _on_source(self) -> Seen | None:
        """None if too little of it is right."""
        found, seen = self._seen(rows := sample(self.source_val))
        return seen if match(found, rows, [0.5]).hits.sum() > LEAST_PRECISION * len(seen.labels) else None

    def _on_target_anew(self, turn: int, zoom: float, inverted: bool) -> Seen:
        rows, size = self.target, self.detector.spec.sides(zoom)[0]
        if inverted:
            rows = Rows(showing(row, ImageOps.invert(picture_of(row, size))) for row in rows)
        return self._seen(rows, turn, zoom)[1]

    def _seen(self, rows: Rows, turn: int = 0, zoom: float = 1.0) -> tuple[list[Found], Seen]:
        found = detect_all(self.detector.turned(turn), rows, self.runtime, self.least, zoom=zoom)
        scales = [fit(row.width, row.height, *self.detector.spec.sides(zoom)).width / row.width for row in rows]
        return found, Seen.of(found, scales)

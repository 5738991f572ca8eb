"""Confidence thresholds on the detector's own scale of scores."""

from collections.abc import Sequence

from ..data.dataset import Dataset
from ..structures import ScoreScale
from .inference import Found, Rows
from .matching import match

F1_TIE = 0.005


def score_scale(found: Sequence[Found], data: Dataset | Rows) -> ScoreScale:
    """Over all classes, at IoU 0.5."""
    matches = match(found, data, [0.5])
    hits, misses = matches.hits[0].cumsum(), matches.misses[0].cumsum()
    if not hits.any():
        return ScoreScale()
    f1 = 2 * hits / (len(matches.objects) + hits + misses)
    # On an easy source a wide range is as good as the best, and its upper end would miss most objects of a harder one.
    [best] = (f1 >= f1.max() - F1_TIE).nonzero()
    confident = (matches.scores[best[0]] + matches.scores[min(best[-1] + 1, len(f1) - 1)]) / 2
    crowd = max(int((~data.labels(image)[2]).sum()) for image in range(len(found)))
    return ScoreScale(float(confident), float(matches.scores[hits >= misses].min(initial=confident)), crowd)

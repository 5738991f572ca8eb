"""A comparison's rows, from its runs' results."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

BASELINES = ("source-only", "target_turn", "target_bn", "target_zoom")
LEAST_GAP = 1.0  # a share of a smaller one is noise


def spread(values: Sequence[float]) -> dict[str, float | None]:
    return {"mean": fmean(values), "sd": stdev(values) if len(values) > 1 else None}


def paired_difference(own: dict[int, float], baseline: dict[int, float]) -> dict[str, float | None] | None:
    """Over the seeds that both have: the mean, and half the width of its 95% interval by Student's t."""
    from scipy.stats import t

    differences = [own[seed] - baseline[seed] for seed in own if seed in baseline]
    if not differences:
        return None
    count = len(differences)
    margin = float(t.ppf(0.975, count - 1)) * stdev(differences) / count**0.5 if count > 1 else None
    return {"mean": fmean(differences), "margin": margin}


def estimates_of(result: dict[str, Any]) -> dict[str, float]:
    """A run's label-free scores, by row. A run of release 0.1.0 has none."""
    selection = result["selection"]
    rows = [*selection["candidates"], {**selection, "row": "delivered"}]
    return {each["row"]: each["estimate"] for each in rows if each.get("estimate") is not None}


def _measures(result: dict[str, Any], row: str) -> dict[str, float | None]:
    row = row if row in result else "final"  # a run that did not turn or resize the target has no such row
    scores = result[row]
    return {
        **{kind: scores.get("target_val", {}).get(kind) for kind in ("ap50", "ap")},
        "source_ap50": scores["source_val"]["ap50"],
        "label_free": estimates_of(result).get(row),
    }


def summarise(runs: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """`runs` are by row. Differences are in target AP50 or, without target labels, in the label-free score."""
    baseline = runs[BASELINES[0]]
    baselines = [BASELINES[0], *(row for row in BASELINES[1:] if any(row in run for run in baseline))]
    rows = {BASELINES[0]: (baseline, "delivered"), **{row: (baseline, row) for row in baselines[1:]}}
    rows |= {name: (runs[name], "delivered") for name in sorted(runs, key=lambda name: name == "oracle")}
    measured = {name: {run["seed"]: _measures(run, row) for run in results} for name, (results, row) in rows.items()}

    def by_seed(name: str, measure: str) -> dict[int, float]:
        return {seed: value for seed, own in measured.get(name, {}).items() if (value := own[measure]) is not None}

    main = "ap50" if by_seed(BASELINES[0], "ap50") else "label_free"
    gap = paired_difference(by_seed("oracle", "ap50"), by_seed(BASELINES[0], "ap50"))
    table = []
    for place, name in enumerate(rows):
        versus = {other: paired_difference(by_seed(name, main), by_seed(other, main)) for other in baselines[:place]}
        gain, whole = (versus.get(BASELINES[0]) or {}).get("mean"), (gap or {}).get("mean") or 0.0
        spreads = {key: by_seed(name, key) for key in ("ap50", "ap", "source_ap50", "label_free")}
        table.append(
            {
                "name": name,
                "seeds": by_seed(name, main),
                **{key: spread(list(values.values())) if values else None for key, values in spreads.items()},
                "versus": versus,
                "gap_closed": 100 * gain / whole if gain is not None and whole >= LEAST_GAP else None,
            }
        )
    return {"measure": main, "rule": baseline[0]["final"]["source_val"]["rule"], "rows": table}

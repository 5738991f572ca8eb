"""Did adaptation help, and how do we know? Each verdict is a headline and its grounds."""

from typing import Any

from crossteach_trainers.engine.selection import MARGIN

from ..studies.statistics import BASELINES, estimates_of

NOISE, ESTIMATE_NOISE = 1.0, MARGIN  # in AP50, and in the label-free score
KEPT = {
    "burn_in": "Adaptation did not help, so you get the model from before it.",
    "target_turn": "Self-training did not help, so you get the model from before it, which turns images upright.",
    "target_bn": "Self-training did not help, so you get the model from before it, with the target's statistics.",
    "target_zoom": "Self-training did not help, so you get the model from before it, at the target's size.",
}
Verdict = tuple[str, list[str]]


def _direction(gain: float, margin: float = NOISE) -> int:
    return (gain > margin) - (gain < -margin)


def of_run(result: dict[str, Any]) -> Verdict:
    selection, labelled = result["selection"], "target_val" in result["final"]
    if result["method"] in ("source-only", "oracle"):
        learnt = "the target's true labels" if result["method"] == "oracle" else "the source alone"
        return f"This is a baseline, trained on {learnt}.", ["It is there to compare adapted models with."]
    estimates = estimates_of(result)
    kept, turned, zoomed = KEPT.get(selection["row"]), "target_turn" in result, "target_zoom" in result
    reasons = [selection["reason"]]
    if turned and selection["row"] != "burn_in":
        reasons.append(
            f"It turns each image {result['chosen']['adapt.target_turn']}° clockwise, and its boxes back, so give it "
            "images as the target's camera takes them. Its source scores are without the turn."
        )
    if zoomed and selection["row"] not in ("burn_in", "target_turn", "target_bn"):
        reasons.append(
            f"It takes images at {result['chosen']['adapt.target_zoom']} times the source's size, to suit the target's "
            "objects. Its source scores are at the source's size."
        )
    if labelled:
        before, renormalised, after = (
            result[row]["target_val"]["ap50"] for row in ("burn_in", "target_bn", "delivered")
        )
        headline = ["Adaptation made no clear difference.", "Adaptation helped.", "Adaptation made the model worse."]
        resized = f", and its size alone {result['target_zoom']['target_val']['ap50']:.1f}" if zoomed else ""
        upright = "The"
        if turned:
            upright = f"Turning them upright gives {result['target_turn']['target_val']['ap50']:.1f}. After that, the"
        grounds = (
            f"On your labelled target images, AP50 went from {before:.1f} to {after:.1f}. {upright} target's BatchNorm "
            f"statistics alone give {renormalised:.1f}{resized}. Training read none of those labels. This is one seed, "
            "so treat a point or two as noise."
        )
        if kept and result["final"]["target_val"]["ap50"] > after + NOISE:
            kept = "Adaptation helped, but the run could not tell. Its adapted model is final.safetensors."
        return kept or headline[_direction(after - before)], [grounds, *reasons]
    advice = "To know, label about a hundred target images, and give them to `crossteach evaluate`."
    if not estimates:
        return "This run cannot tell whether adaptation helped.", [f"It had no labelled target images. {advice}"]
    before, after = estimates["burn_in"], estimates["final" if kept else "delivered"]
    headline = [
        "Adaptation probably made little difference.",
        "Adaptation probably helped.",
        "Adaptation probably hurt.",
    ]
    grounds = (
        f"There were no labelled target images, so this is an estimate: the label-free score went from {before:.1f} to "
        f"{after:.1f}. It cannot see a mistake that the model makes consistently, so look at the pictures too. {advice}"
    )
    return kept or headline[_direction(after - before, ESTIMATE_NOISE)], [grounds, *reasons]


def of_sweep(result: dict[str, Any]) -> Verdict:
    trials = result["trials"]
    best, defaults = trials[0], min(trials, key=lambda trial: trial["name"])
    counts = ", ".join(
        f"{[t['state'] for t in trials].count(state)} {state}" for state in dict.fromkeys(t["state"] for t in trials)
    )
    grounds = [f"{result['caveat']} Trials: {counts}. Each has one seed."]
    if defaults["state"] != "finished":
        return f"{best['name']} is the best, with {best['objective']:.1f}.", grounds
    gain = best["objective"] - defaults["objective"]
    if _direction(gain, ESTIMATE_NOISE if result["objective"] == "label-free" else NOISE) <= 0:
        return "No setting clearly beat the defaults.", grounds
    return f"{best['name']} beat the defaults by {gain:.1f}.", grounds


def of_comparison(result: dict[str, Any]) -> Verdict:
    measure, others = result["measure"], [row for row in result["rows"] if row["name"] not in BASELINES]
    baselines = [row for row in result["rows"] if row["name"] in BASELINES]
    baseline = max(baselines, key=lambda row: row[measure]["mean"])["name"]
    methods = [
        row for row in others if row["name"] != "oracle" and row["versus"][baseline] and "[mismatch]" not in row["name"]
    ]
    if not methods:
        return "There are only baselines here.", []
    best = max(methods, key=lambda row: row["versus"][baseline]["mean"])
    gain, margin = best["versus"][baseline].values()
    sure = "" if measure == "ap50" and margin is not None else "probably "
    headline = [
        "No method clearly beat the baseline.",
        f"Adaptation {sure}helped, and {best['name']} most.",
        f"Adaptation {sure}hurt.",
    ]
    interval = "with one seed, and so no interval" if margin is None else f"give or take {margin:.1f} (95% interval)"
    unit = (
        "in AP50 on labelled target images"
        if measure == "ap50"
        else "in the label-free score, which is only an estimate"
    )
    grounds = f"The best baseline is {baseline}. {best['name']} differs from it by {gain:+.1f} {unit}, {interval}."
    return headline[_direction(gain, max(NOISE, margin or 0))], [grounds]

"""What each kind of page holds."""

import shlex
from pathlib import Path
from typing import Any

from crossteach_trainers.engine.events import Delivered, Event, Progress, Scored
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import write_text
from crossteach_trainers.remote import Location

from ..console import duration
from ..drawing import colour
from ..machine import located
from ..run_folder import CONFIG, REPORT, RESULT, read_history, read_result, read_stored
from ..tables import Table, comparison_table, run_table, sweep_table
from . import plots, verdicts


def report(folder: str | Path) -> str:
    """Write `report.html` in the folder of a finished run, sweep or comparison, and return its path."""
    import jinja2

    path = located(folder)
    if not (path / RESULT).exists():
        raise UserError(f"{path} has no {RESULT}. Give the folder of a finished run, sweep or comparison.")
    result = read_stored(path / RESULT)
    kind = result.get("kind", "run")
    content = {"run": _run, "sweep": _sweep, "compare": _comparison}[kind](path, result)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters["colour"] = lambda label: "#{:02x}{:02x}{:02x}".format(*colour(int(label)))
    page = pages.get_template("report.html").render(
        name=path.name, took=duration(result["seconds"]), result=result, **content
    )
    write_text(path / REPORT, page)
    return str(path / REPORT)


def _run(path: Location, _: dict[str, Any]) -> dict[str, Any]:
    if (result := read_result(path)) is None:
        raise UserError(f"{path} has lost its model, and so is not a finished run.")
    history = read_history(path)
    delivered = next((event for event in history if isinstance(event, Delivered)), None)
    return {
        "about": f"{result['method']} on {result['detector']}",
        "verdict": verdicts.of_run(result),
        "classes": result["classes"],
        "examples": delivered.examples if delivered else [],
        "tables": {"Scores": run_table(result), "By class": _by_class(result, history)},
        "charts": _curves(history, result["classes"]) + ([_harmony(delivered)] if delivered else []),
        "command": shlex.join(["crossteach", "train", str(path / CONFIG), "--out", f"{path}-again"]),
    }


def _by_class(result: dict[str, Any], history: list[Event]) -> Table:
    columns: dict[str, dict[str, float]] = {}
    for split in reversed(result["final"]):
        for title, row in (("before", "burn_in"), ("after", "delivered")):
            own = result[row][split]["per_class"]
            columns[f"{split.partition('_')[0].title()} AP50 {title}"] = {name: own[name]["ap50"] for name in own}
    counts = [
        e.class_metrics["pseudo_labels"]
        for e in history
        if isinstance(e, Progress) and "pseudo_labels" in e.class_metrics
    ]
    rows = [
        [name, *(f"{own[name]:.1f}" if name in own else "" for own in columns.values())] for name in result["classes"]
    ]
    notes = ["A model with the target's BatchNorm statistics scores lower on the source without being any worse."]
    if counts:
        late = counts[-max(1, len(counts) // 4) :]
        for label, row_cells in enumerate(rows):
            row_cells.append(f"{sum(each[label] for each in late) / len(late):.2f}")
        notes.append(
            "A class with almost no pseudo-labels in the last quarter is rare in the target, or was not adapted."
        )
    return Table(["Class", *columns, *["Pseudo-labels an image"] * bool(counts)], rows, notes, [])


def _curves(history: list[Event], classes: list[str]) -> list[tuple[str, str, str]]:
    """Each chart's title, caption and image."""
    steps = sorted((event for event in history if isinstance(event, Progress)), key=lambda event: event.step)
    scored = [event for event in history if isinstance(event, Scored) and event.is_teacher]
    charts = []
    if scored:
        series = {f"{split} AP50": [(e.step, e.scores[split]["ap50"]) for e in scored] for split in scored[0].scores}
        series["label-free score"] = [(event.step, event.estimate or 0.0) for event in scored]
        charts.append(
            ("The teacher", "The first point is the model before adaptation.", plots.lines(series, "Step", ""))
        )
    for key, title, caption in (
        ("threshold", "Thresholds", "The least score of a pseudo-label."),
        ("pseudo_labels", "Pseudo-labels an image", "Counts that fall to nothing, or keep climbing, are a bad sign."),
    ):
        if having := [event for event in steps if key in event.class_metrics]:
            series = {
                name: _smoothed([(e.step, e.class_metrics[key][i]) for e in having]) for i, name in enumerate(classes)
            }
            charts.append((title, caption, plots.lines(series, "Step", "")))
    losses = {
        stage: _smoothed(
            [(e.step, e.metrics["loss/total"]) for e in steps if e.stage == stage and "loss/total" in e.metrics]
        )
        for stage in ("burn_in", "adapt")
    }
    return charts + [("Loss", "Adaptation has more terms than burn-in.", plots.lines(losses, "Step", ""))] * bool(steps)


def _smoothed(points: list[tuple[int, float]], most: int = 40) -> list[tuple[int, float]]:
    size = 1 + len(points) // most
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(group[-1][0], sum(value for _, value in group) / len(group)) for group in groups]


def _harmony(delivered: Delivered) -> tuple[str, str, str]:
    caption = "Detections on source validation. In a harmonious detector, a higher score means a better box."
    return "Score against IoU", caption, plots.dots(delivered.harmony, "Score", "IoU with the true box")


def _sweep(path: Location, result: dict[str, Any]) -> dict[str, Any]:
    trials = [trial for trial in result["trials"] if trial["objective"] is not None]
    curves = plots.lines({trial["name"]: trial["curve"] for trial in trials}, "Adaptation done, %", result["objective"])
    charts = [("The trials", "The best are named.", curves)]
    for key in trials[0]["values"]:
        numeric = [trial for trial in trials if type(trial["values"][key]) in (int, float)]
        series = {
            state: [(t["values"][key], t["objective"]) for t in numeric if t["state"] == state]
            for state in ("finished", "stopped")
        }
        charts += [(key, "", plots.dots(series, key, result["objective"], 40))] if numeric else []
    best = _run(path / "trials" / result["best"], {})
    headline, grounds = verdicts.of_sweep(result)
    return {
        **best,
        "about": f"a sweep of {result['space']}",
        "verdict": (f"{best['verdict'][0]} {headline}", [*grounds, f"For {result['best']}: {best['verdict'][1][0]}"]),
        "tables": {"Trials": sweep_table(result), f"{result['best']} by class": best["tables"]["By class"]},
        "charts": charts,
        "command": shlex.join(["crossteach", "train", str(path / "best.yaml"), "--out", f"{path}-best"]),
    }


def _comparison(path: Location, result: dict[str, Any]) -> dict[str, Any]:
    table = comparison_table(result)
    seeds = plots.strips({row["name"]: list(row["seeds"].values()) for row in result["rows"]}, table.header[2])
    options = ["--methods", ",".join(result["methods"]), "--seeds", str(result["seeds"]), "--out", f"{path}-again"]
    return {
        "about": "a comparison of methods",
        "verdict": verdicts.of_comparison(result),
        "tables": {"Methods": table},
        "charts": [("Each seed", "", seeds)],
        "command": shlex.join(["crossteach", "compare", str(path / "trials" / result["trials"][0] / CONFIG), *options]),
    }

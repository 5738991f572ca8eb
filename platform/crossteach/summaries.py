"""Each command's result, for a person."""

from typing import Any

from .console import duration, print_table, say, stdout
from .reports import verdicts
from .tables import Table, comparison_table, run_table, sweep_table


def _show(table: Table, verdict: verdicts.Verdict, result: dict[str, Any], closing: str) -> None:
    print_table(table.header, table.rows)
    for line in dict.fromkeys((*table.notes, *result.get("warnings", ()), " ".join([verdict[0], *verdict[1]]))):
        say(line, stdout)
    say(f"Took {duration(result['seconds'])}. {closing}\nReport: {result['out']}/report.html", stdout)


def show_run(result: dict[str, Any]) -> None:
    closing = f"The model is in the run's folder, and at runs:/{result['run_id']}/model"
    _show(run_table(result), verdicts.of_run(result), result, closing)


def show_sweep(result: dict[str, Any]) -> None:
    closing = (
        f"The best model is in the sweep's folder, and at runs:/{result['run_id']}/model. Its settings are best.yaml."
    )
    _show(sweep_table(result), (verdicts.of_sweep(result)[0], []), result, closing)


def show_comparison(result: dict[str, Any]) -> None:
    closing = "The table is also in table.md, table.csv and table.tex."
    _show(comparison_table(result), verdicts.of_comparison(result), result, closing)


def show_check(found: dict[str, Any]) -> None:
    described = list(found["nodes"].values())
    print_table(
        ["", *found["nodes"]], [[key, *(str(node[key]) for node in described)] for key in next(iter(described), ())]
    )
    if reduced := found["all_reduce"]:
        say(
            "All-reduce: {megabytes} MB over {processes} processes took {seconds:.3f} s with {backend}.".format(
                **reduced
            ),
            stdout,
        )
    for name in ("storage", "tracking"):
        if found[name]:
            say(f"{name.capitalize()}: {found[name]}.", stdout)
    say("\n".join(f"Problem: {problem}" for problem in found["problems"]) or "No problem found.", stdout)


def show_scores(scores: dict[str, Any]) -> None:
    rows = [*scores["per_class"].items(), ("mean", scores)]
    print_table(["Class", "AP50", "AP50:95"], [[name, f"{own['ap50']:.1f}", f"{own['ap']:.1f}"] for name, own in rows])
    say(
        f"{scores['images']:,} images, scored by the {scores['rule']} rule. The network is the {scores['network']}.",
        stdout,
    )


def show_recipes(listed: dict[str, Any]) -> None:
    for name, recipe in listed.items():
        say(f"{name}: {recipe['about']}\n    variants: {', '.join(recipe['variants'])}", stdout)
    say("\nRun one with: crossteach train --recipe NAME[:VARIANT] --source DATA --target DATA --out DIR", stdout)


def show_dataset(summary: dict[str, Any]) -> None:
    splits = summary["splits"]
    say(f"Read as {summary['format']}: {summary['images']:,} images, {sum(summary['boxes'].values()):,} boxes.", stdout)
    rows = [
        ["images", *(split["images"] for split in splits.values())],
        *([f"  {name}", *(split["boxes"].get(name, 0) for split in splits.values())] for name in summary["classes"]),
        ["ignored regions", *(split["ignored"] for split in splits.values())],
    ]
    print_table(["", *splits], [[name, *(f"{count:,}" for count in counts)] for name, *counts in rows])
    lines = [f"{count:,} {note}." for note, count in summary["notes"].items()]
    for line in (*lines, *(f"Skipped: {message}" for message in summary["skipped"]), *summary["leaks"]):
        say(line, stdout)
    say(f"Check the boxes in {summary['contact_sheet']}", stdout)

"""Each command's result, for a person."""

from typing import Any

from .console import duration, print_table, say, stdout


def show_run(result: dict[str, Any]) -> None:
    splits = list(result["final"])
    source_only = result["method"] == "source-only"
    titles = {
        "burn_in": "burn_in",
        "target_bn": "target_bn",
        "final": f"final ({result['method']})",
    }
    order = ("burn_in", "final", "target_bn") if source_only else titles  # each row builds on the one above
    print_table(
        [
            f"Teacher,\n{result['final']['source_val']['rule']} rule",
            *(f"{split}\n{kind}" for split in splits for kind in ("AP50", "AP50:95")),
        ],
        [[titles[row], *(f"{result[row][s][kind]:.1f}" for s in splits for kind in ("ap50", "ap"))] for row in order],
    )
    if "target_val" not in splits:
        say("There were no labelled target images (--target-val), so these scores say nothing of the target.", stdout)
    for warning in result["warnings"]:
        say(warning, stdout)
    say(
        f"Took {duration(result['seconds'])}. The model is in the run's folder, and at runs:/{result['run_id']}/model",
        stdout,
    )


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

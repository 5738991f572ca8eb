"""Results as a table, and a table in each form. Users' text stays text in all."""

import csv
import io
import re
from dataclasses import dataclass
from typing import Any

from crossteach_trainers.engine.events import ROWS

from .studies.statistics import BASELINES, estimates_of

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", **{c: f"\\{c}" for c in "&%$#_{}"}}


@dataclass(frozen=True)
class Table:
    """The first column is names. `records` are the same rows with each number alone and unrounded."""

    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    records: list[dict[str, Any]]

    def markdown(self) -> str:
        def text(cell: str) -> str:
            return re.sub(r"[\\`*|<>\[\]&]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(cell.split()))

        lines = [f"| {' | '.join(map(text, row))} |" for row in (self.header, *self.rows)]
        lines.insert(1, "|---|" + "--:|" * (len(self.header) - 1))
        return "\n".join(lines) + "\n" + "".join(f"\n{text(note)}\n" for note in self.notes)

    def latex(self) -> str:
        def text(cell: str) -> str:
            return "".join(_LATEX.get(character, character) for character in " ".join(cell.split()))

        header, *rows = (" & ".join(map(text, row)) + r" \\" for row in (self.header, *self.rows))
        tabular = [
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            r"\hline",
            header,
            r"\hline",
            *rows,
            r"\hline",
            r"\end{tabular}",
        ]
        caption = rf"\caption{{{text(' '.join(self.notes))}}}"
        return "\n".join([r"\begin{table}", r"\centering", *tabular, caption, r"\end{table}", ""])

    def csv(self) -> str:
        def inert(value: Any) -> Any:  # a spreadsheet would run it as a formula
            return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

        writer = csv.writer(out := io.StringIO())
        writer.writerow(map(inert, self.records[0]))
        writer.writerows(map(inert, record.values()) for record in self.records)
        return out.getvalue()


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def run_table(result: dict[str, Any]) -> Table:
    splits, estimates = list(result["final"]), estimates_of(result)
    order = [row for row in ROWS if row in result]
    if result["method"] == "source-only":  # the target's rows are then of its last weights
        order.insert(1, order.pop())
    rows = [
        [
            f"final ({result['method']})" if row == "final" else row,
            *(_number(result[row][split][kind]) for split in splits for kind in ("ap50", "ap")),
            _number(estimates.get(row)),
        ]
        for row in (*order, "delivered")
    ]
    scores = [f"{split} {kind}" for split in splits for kind in ("AP50", "AP50:95")]
    return Table([f"Teacher, {result['final']['source_val']['rule']} rule", *scores, "Label-free score"], rows, [], [])


def sweep_table(result: dict[str, Any]) -> Table:
    trials = result["trials"]
    keys, splits = list(trials[0]["values"]), list(trials[0]["scores"])
    records = [
        {
            **{
                "rank": rank,
                "trial": trial["name"],
                "state": trial["state"],
                "delivered": trial["delivered"],
                **trial["values"],
            },
            **{"percent_done": round(trial["curve"][-1][0]) if trial["curve"] else 0, "objective": trial["objective"]},
            "label_free": trial["estimate"],
            **{
                f"{split}_{kind}": trial["scores"].get(split, {}).get(kind)
                for split in splits
                for kind in ("ap50", "ap")
            },
            **{"chosen_by": result["objective"], "run_id": trial["run_id"], "error": trial["error"]},
        }
        for rank, trial in enumerate(trials, 1)
    ]
    shown = {"label_free": "Label-free", "source_val_ap50": "Source AP50"}
    shown |= {"target_val_ap50": "Target AP50", "target_val_ap": "Target AP50:95"} if "target_val" in splits else {}
    first = min(trial["name"] for trial in trials)
    rows = [
        [
            record["trial"] + " (defaults)" * (record["trial"] == first),
            *("auto" if record[key] is None else str(record[key]) for key in keys),
            *(_number(record[key]) for key in shown),
            record["state"]
            + f" at {record['percent_done']}%" * (record["state"] in ("stopped", "unfinished"))
            + f", with {record['delivered']}" * (record["delivered"] not in (None, "final")),
        ]
        for record in records
    ]
    notes = [result["caveat"], *(f"{trial['name']} failed: {trial['error']}" for trial in trials if trial["error"])]
    return Table(["Trial", *keys, *shown.values(), "State"], rows, notes, records)


def comparison_table(result: dict[str, Any]) -> Table:
    def both(pair: dict[str, float | None] | None, form: str) -> str:
        mean, width = pair.values() if pair else (None, None)
        return "" if mean is None else f"{mean:{form}}" + ("" if width is None else f" ± {width:.1f}")

    labelled = result["measure"] == "ap50"
    baselines = [row["name"] for row in result["rows"] if row["name"] in BASELINES]
    shown = (
        {"ap50": "Target AP50", "ap": "Target AP50:95"}
        if labelled
        else {"label_free": "Label-free", "source_ap50": "Source AP50"}
    )
    has_gap = any(row["gap_closed"] is not None for row in result["rows"])
    rows, records = [], []
    for row in result["rows"]:
        closed = ["" if row["gap_closed"] is None else f"{row['gap_closed']:.0f}%"] * has_gap
        versus = {name: row["versus"].get(name) for name in baselines}
        cells = [*(both(row[key], ".1f") for key in shown), *(both(pair, "+.1f") for pair in versus.values())]
        rows.append([row["name"], str(len(row["seeds"])), *cells, *closed])
        records.append(
            {
                **{"method": row["name"], "seeds": len(row["seeds"])},
                **{f"{key}_{part}": (row[key] or {}).get(part) for key in shown for part in ("mean", "sd")},
                **{
                    f"vs_{name}_{part}": (pair or {}).get(part)
                    for name, pair in versus.items()
                    for part in ("mean", "margin")
                },
                "gap_closed_percent": row["gap_closed"],
            }
        )
    measure = "target AP50" if labelled else "the label-free score, since there are no target labels"
    notes = [
        f"The delivered models, by the {result['rule']} rule, as mean ± standard deviation over seeds. Differences are "
        f"in {measure}, paired by seed, with a 95% interval. target_bn is source-only with the target's BatchNorm "
        f"statistics{', and target_zoom at its size' * ('target_zoom' in baselines)}."
        f"{' From target_turn on, the target images are turned upright.' * ('target_turn' in baselines)}"
        f"{' The gap is from source-only to oracle.' * has_gap}",
        *result["warnings"],
    ]
    header = ["Method", "Seeds", *shown.values(), *(f"vs {name}" for name in baselines), *["Gap closed"] * has_gap]
    return Table(header, rows, notes, records)

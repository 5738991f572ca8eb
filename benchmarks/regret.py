"""How much target AP50 each way of choosing a model gives away: python benchmarks/regret.py RUN ...

Each RUN is the folder of a finished run that had --target-val.
"""

import sys
from pathlib import Path
from statistics import fmean

from crossteach.run_folder import read_history
from crossteach_trainers.engine.events import Scored
from crossteach_trainers.engine.selection import choose


def true(model: Scored) -> float:
    return float(model.scores["target_val"]["ap50"])


def main(*folders: Path) -> None:
    print(
        "| Run | `burn_in` | `final` | `delivered` | Regret | Of the last | Of the best on the source |\n|---|"
        + "--:|" * 6
    )
    regrets = []
    for folder in folders:
        *earlier, final = models = [event for event in read_history(folder) if isinstance(event, Scored)]
        delivered, best = choose(final, earlier)[0], max(map(true, models))
        on_source = max(models, key=lambda model: model.scores["source_val"]["ap50"])
        regrets.append([best - true(chosen) for chosen in (delivered, final, on_source)])
        figures = [*map(true, (earlier[0], final, delivered)), *regrets[-1]]
        print(f"| {folder.name} | {' | '.join(f'{figure:.1f}' for figure in figures)} |")
    print(f"| Mean | | | | {' | '.join(f'{fmean(column):.1f}' for column in zip(*regrets, strict=True))} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

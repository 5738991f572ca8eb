"""The pace of `train` under its defaults, from a short run, and the length that it gives a whole one.

python benchmarks/pace.py SOURCE TARGET SCRATCH_FOLDER METHOD/DETECTOR ...
"""

import os
import sys
from pathlib import Path
from statistics import median

import crossteach
from crossteach.planning import make_plan
from crossteach.settings import anchored
from crossteach.store import open_store

BURN_IN, ADAPT = 50, 40


def main(source: str, target: str, scratch: str, *pairs: str) -> None:
    os.environ["CROSSTEACH_HOME"] = scratch
    print("| Run | Burn-in step, s | Adaptation step, s | All else, s | A default run, min |\n|---|---|---|---|---|")
    for pair in pairs:
        method, detector = pair.split("/")
        given = {"source.path": source, "target.path": target, "out": Path(scratch, pair)}
        settings = anchored({**given, "method": method, "detector": detector})
        whole = make_plan(settings).job.config
        result = crossteach.train(settings={**settings, "burn_in.steps": BURN_IN, "adapt.steps": ADAPT})
        history = open_store()[0].get_metric_history(result["run_id"], "images_per_second")
        burn_in = whole.data.batch / median(point.value for point in history if point.step <= BURN_IN)
        adapt = 2 * whole.data.batch / median(point.value for point in history if point.step > BURN_IN)
        rest = result["seconds"] - BURN_IN * burn_in - ADAPT * adapt
        minutes = (whole.burn_in.steps * burn_in + whole.adapt.steps * adapt + rest) / 60
        print(f"| {pair} | {burn_in:.3f} | {adapt:.3f} | {rest:.0f} | {minutes:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

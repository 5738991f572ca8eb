"""What a sweep with ASHA saves, and whether it finds the best: python benchmarks/asha.py PAIR SCRATCH [COLD]

PAIR is a folder like street-weather. The sweep's 16 settings are then each run whole. The first COLD of them (all, by
default) go through `train` with no cache, and are timed. The others start from the sweep's burn-in without Ray, which
gives the same model. The same command again goes on where it stopped.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

from crossteach.planning import make_plan
from crossteach.settings import from_words
from crossteach_trainers.engine.events import Delivered
from crossteach_trainers.engine.run import Run

TRIALS = 16
SHORT = "method=vt data.size=96 burn_in.steps=1000 adapt.steps=200 run.threads=1"
DATA = {
    "source": "source_train.json",
    "source_val": "source_val.json",
    "target": "target_train",
    "target_val": "target_val.json",
}


def result_of(home: Path, out: Path, *words: object) -> Any:
    if not (out / "result.json").exists():
        command = [str(word) for word in (Path(sys.executable).with_name("crossteach"), *words, "--out", out)]
        subprocess.run(command, env={**os.environ, "CROSSTEACH_HOME": str(home)}, stdout=sys.stderr, check=True)
    return json.loads((out / "result.json").read_bytes())


def main(pair: Path, scratch: Path, cold: int) -> None:
    given = [*(f"{name}.path={pair / file}" for name, file in DATA.items()), *SHORT.split()]
    search = ["vt-thresholds", f"--trials={TRIALS}", "--search=random", "--objective=target-ap50", "--concurrency=1"]
    swept = result_of(scratch / "home", scratch / "sweep", "sweep", *search, *given)
    os.environ["CROSSTEACH_HOME"] = str(scratch / "home")

    seconds = []
    for number, trial in enumerate(swept["trials"]):
        values = [f"{key}={'null' if value is None else value}" for key, value in trial["values"].items()]
        out, whole = scratch / trial["name"], trial["objective"]
        if number < cold:
            result = result_of(scratch / f"cold-{number}", out, "train", *given, *values)
            whole = result["delivered"]["target_val"]["ap50"]
            seconds.append(result["seconds"])
        elif trial["state"] != "finished":
            events = Run(make_plan(from_words([*given, *values, f"out={out}"])).job).events()
            [whole] = [event.scores["target_val"]["ap50"] for event in events if isinstance(event, Delivered)]
        print(
            f"{trial['name']} was {trial['state']} at {trial['objective']:.1f}, and whole has {whole:.1f}.", flush=True
        )
    each = fmean(seconds)
    print(f"The sweep took {swept['seconds']:.0f} s, and a run from cold {each:.0f} s, as the mean of {cold}.")
    print(f"That is {swept['seconds'] / (TRIALS * each):.0%} of the cost of {TRIALS}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), int(sys.argv[3]) if sys.argv[3:] else TRIALS)

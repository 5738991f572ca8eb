"""What a sweep with ASHA saves, and whether it finds the best: python benchmarks/asha.py PAIR SCRATCH [COLD]

PAIR is a folder like street-weather. The sweep's 16 settings are then each run whole by `train`: the first COLD of them
(all, by default) with no cache, and timed, and the others on the sweep's burn-in, which gives the same model.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

TRIALS = 16
SHORT = "--method vt data.size=96 burn_in.steps=1000 adapt.steps=200 run.threads=1"


def timed(home: Path, *words: object) -> float:
    started, program = time.perf_counter(), Path(sys.executable).with_name("crossteach")
    subprocess.run(
        [program, *map(str, words)], env={**os.environ, "CROSSTEACH_HOME": str(home)}, stdout=sys.stderr, check=True
    )
    return time.perf_counter() - started


def main(pair: Path, scratch: Path, cold: int) -> None:
    data = {
        "source": "source_train.json",
        "source-val": "source_val.json",
        "target": "target_train",
        "target-val": "target_val.json",
    }
    given = [*(f"--{option}={pair / name}" for option, name in data.items()), *SHORT.split()]
    search = ["vt-thresholds", "--trials", TRIALS, "--objective", "target-ap50", "--concurrency", 1]
    swept = timed(scratch / "home", "sweep", *search, "--out", scratch / "sweep", *given)
    trials = json.loads((scratch / "sweep" / "result.json").read_bytes())["trials"]

    seconds, whole = [], {}
    for number, trial in enumerate(trials):
        if trial["state"] == "finished" and number >= cold:
            whole[trial["name"]] = trial["objective"]
            continue
        values = [f"{key}={'null' if value is None else value}" for key, value in trial["values"].items()]
        home, out = scratch / (f"cold-{number}" if number < cold else "home"), scratch / trial["name"]
        seconds.append(timed(home, "train", "--out", out, *given, *values))
        whole[trial["name"]] = json.loads((out / "result.json").read_bytes())["delivered"]["target_val"]["ap50"]
    each, winner = fmean(seconds[:cold]), trials[0]["objective"]
    print(f"The sweep took {swept:.0f} s, and a run from cold {each:.0f} s, as the mean of {cold}.")
    print(f"That is {swept / (TRIALS * each):.0%} of the cost of {TRIALS}. The winner has {winner:.1f} AP50.")
    print(f"Run whole, the trials have {min(whole.values()):.1f} to {max(whole.values()):.1f}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), int(sys.argv[3]) if sys.argv[3:] else TRIALS)

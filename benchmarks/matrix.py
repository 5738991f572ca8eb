"""Many runs with the CPU's defaults, a core each, on any GPU and without Ray: python benchmarks/matrix.py LIST OUT

Each line of LIST is `NAME PAIR KEY=VALUE ...`, and PAIR is a folder like street-weather. OUT/NAME becomes a run's
folder, for `regret.py` and `compared.py`. Finished runs are skipped. Put one run of each burn-in first.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import torch
from filelock import FileLock

from asha import DATA
from crossteach.planning import make_plan
from crossteach.run_folder import RESULT, claim, write_stored
from crossteach.settings import from_words
from crossteach_trainers.engine.events import ROWS, Notice, Scored
from crossteach_trainers.engine.run import Run

SHOWN = (*ROWS, "delivered")


def run(out: Path, name: str, pair: str, *words: str) -> str:
    given, data, started = from_words(words), Path(pair).resolve(), time.monotonic()
    paths = {**DATA, "target": "target_train.json"} if given.get("method") == "oracle" else DATA
    where = {f"{key}.path": str(data / file) for key, file in paths.items()} | {"out": str(out / name)}
    plan = make_plan(where, {"run.device": "cpu", "run.threads": 1, "run.checkpoint_every": 10**6}, given)
    config = replace(plan.job.config, run=replace(plan.job.config.run, device="auto"))
    with claim(plan) as folder, ExitStack() as burning_in:
        folder.save(0)  # or a killed run's folder would be refused
        burning_in.enter_context(FileLock(out / f".{plan.burn_in_key}.lock"))  # so that it is trained once
        for event in Run(replace(plan.job, config=config)).events():
            folder.history.append(event)
            if isinstance(event, Scored | Notice):  # the notice says that it is reused
                burning_in.close()
        folder.save(time.monotonic() - started)
        write_stored(folder.path / RESULT, result := folder.result(plan))
    torch.cuda.empty_cache()
    cells = " | ".join(
        "{ap50:.1f} ({ap:.1f})".format(**result[row]["target_val"]) if row in result else "" for row in SHOWN
    )
    return f"| {name} | {cells} | {time.monotonic() - started:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    given = parser.parse_args()
    (out := given.out.resolve()).mkdir(parents=True, exist_ok=True)
    lines = [words for line in given.list.read_text().splitlines() if (words := line.split())]
    print(f"| Run | {' | '.join(SHOWN)} | Seconds |\n|---|" + "--:|" * (len(SHOWN) + 1))
    with ProcessPoolExecutor(given.processes, get_context("fork")) as pool:
        runs = {pool.submit(run, out, *words): words[0] for words in lines if not (out / words[0] / RESULT).exists()}
        for done in as_completed(runs):
            print(f"| {runs[done]} | {done.exception()!r} |" if done.exception() else done.result(), flush=True)


if __name__ == "__main__":
    main()

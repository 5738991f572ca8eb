"""`compare`: methods over seeds on equal budgets, beside their baselines."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from crossteach_trainers.errors import TrainingError, UserError
from crossteach_trainers.files import write_text
from crossteach_trainers.remote import Location, locate

from .. import nodes
from ..console import say, stderr
from ..machine import located
from ..planning import Options, layers_of, make_plan
from ..reports.pages import report
from ..run_folder import REPORT, RESULT, STATE, differences, identity_of, read_result, read_stored, write_stored
from ..settings import Settings
from ..tables import comparison_table
from .objectives import OBJECTIVES
from .resources import check_counts, shared_cluster
from .statistics import BASELINES, summarise
from .study import Study, Trial, open_study

TABLES = {"table.md": "markdown", "table.csv": "csv", "table.tex": "latex"}
# The settings in which two runs of a fair comparison may differ.
_OWN_TO_A_RUN = re.compile(r"method$|seed$|deliver$|(bridge|ht|vt|at|aldi|pseudo|options|oracle)\.")


def compare(
    methods: Sequence[str] | str,
    experiment: str | Path | None = None,
    *,
    seeds: int = 3,
    include: Sequence[str | Path] = (),
    concurrency: int | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Run each method with each seed, and return what `out/result.json` holds.

    `source-only` always runs, and `oracle` if the target has labels. `include` adds finished runs to the table, and
    whatever makes one unlike the others is flagged. The other options are `train`'s. Finished runs are reused.
    """
    check_counts(seeds=seeds, concurrency=concurrency)
    listed = [name.strip() for name in (methods.split(",") if isinstance(methods, str) else methods) if name.strip()]
    if not listed or options.get("method"):
        raise UserError("`compare` takes its methods as --methods bridge,vt.")
    layers, others = layers_of(experiment, options), [located(folder) for folder in include]
    for folder in others:
        if not (folder / STATE).exists() or read_result(folder) is None:
            raise UserError(f"--include: {folder} is not a finished run.")
    base = make_plan(*layers, {"method": "source-only"})
    layers.insert(0, {"detector": base.job.config.detector})  # whichever a method would take by itself
    with stderr.capture():  # so that a mistake is found before any run starts
        names = [make_plan(*layers, {"method": name}).job.config.method for name in listed]
    names = list(dict.fromkeys(["source-only", *names, *_oracle(layers)]))
    for line in (base.introduction().replace("source-only", ", ".join(names), 1), *base.warnings()):
        say(line)
    nodes.check_job(base.job)

    first = base.job.config.seed
    wanted = {
        _folder_name(name, seed): {"method": name, "seed": seed}
        for name in names
        for seed in range(first, first + seeds)
    }
    identity = {**identity_of(base), "seed": None}
    with open_study("compare", locate(base.job.out), identity, layers, list(TABLES)) as study:
        study.tracker.describe({"detector": base.job.config.detector}, {"methods": names, "out": base.job.out})
        study.trials += [
            Trial(name, values) for name, values in wanted.items() if name not in {t.name for t in study.trials}
        ]
        trials = [trial for name in wanted for trial in study.trials if trial.name == name]
        if waiting := [trial for trial in trials if trial.state != "finished" or not read_result(study.folder(trial))]:
            shown = OBJECTIVES["target-ap50" if "target_val" in base.data else "label-free"]  # it chooses nothing
            with shared_cluster(study, base, [*names, base.job.config.detector], len(waiting), concurrency) as at_once:
                from .tuning import run_trials

                run_trials(study, waiting, shown, at_once)
        return _conclude(study, trials, others)


def _folder_name(method: str, seed: int) -> str:
    return re.sub(r"[^\w.\-]", "_", f"{method}-seed-{seed}")


def _oracle(layers: list[Settings]) -> list[str]:
    try:
        with stderr.capture():
            make_plan(*layers, {"method": "oracle"})
    except UserError as error:
        say(f"There is no oracle row, which needs the target's labels: {str(error).partition('. ')[0]}.")
        return []
    return ["oracle"]


def _conclude(study: Study, trials: list[Trial], others: list[Location]) -> dict[str, Any]:
    notes = [
        f"{trial.name} is left out, since it failed: {trial.error}" for trial in trials if trial.state != "finished"
    ]
    runs: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    folders = [(trial.values["method"], study.folder(trial)) for trial in trials if trial.state == "finished"]
    if not any(name == BASELINES[0] for name, _ in folders):
        raise TrainingError(f"The baseline has no finished run. {notes[0]}")
    reference, weights = read_stored(folders[0][1] / STATE)["identity"], (read_result(folders[0][1]) or {})["weights"]
    for name, folder in [*folders, *((str(folder), folder) for folder in others)]:
        result = read_result(folder) or {}
        unlike = differences(read_stored(folder / STATE)["identity"], reference)
        unlike |= {"the first weights": (result["weights"], weights)} if result["weights"] != weights else {}
        if result["method"] == "oracle":  # its target has labels, and so another hash
            unlike.pop("the target data", None)
        listed = [
            f"{key} is {own}, not {usual}" for key, (own, usual) in unlike.items() if not _OWN_TO_A_RUN.match(key)
        ]
        label = name if folder not in others else f"{folder.name} ({result['method']})"
        if listed:
            notes.append(f"Mismatch: {label} is not comparable with the baseline: {'; '.join(listed[:6])}.")
        runs[f"{label} [mismatch]" if listed else label].append(result)
    summary = {"kind": "compare", "run_id": study.tracker.run_id, "seconds": study.seconds, "out": str(study.path)}
    methods = list(dict.fromkeys(trial.values["method"] for trial in trials))
    design = {"methods": methods, "seeds": len(trials) // len(methods), "trials": [trial.name for trial in trials]}
    result = {**summary, **design, **summarise(runs), "warnings": notes}
    write_stored(study.path / RESULT, result)
    for name, form in TABLES.items():
        write_text(study.path / name, getattr(comparison_table(result), form)())
    report(str(study.path))
    for name in (RESULT, REPORT, *TABLES):
        study.tracker.log_file(study.path / name)
    return result

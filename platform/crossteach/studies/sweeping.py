"""`sweep`: a search over settings, ending with a ranked table and the best model."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

from crossteach_trainers.engine.job import CHECKPOINTS, LEADER, MODEL, START
from crossteach_trainers.errors import TrainingError, UserError
from crossteach_trainers.files import copy_file, on_disk, write_text
from crossteach_trainers.remote import locate

from .. import nodes
from ..console import say
from ..planning import Options, Plan, layers_of, make_plan
from ..reports.pages import report
from ..run_folder import CONFIG, REPORT, RESULT, identity_of, write_config, write_stored
from ..settings import build, flatten, from_file
from ..tables import sweep_table
from .objectives import Objective, find_objective
from .resources import check_counts, shared_cluster
from .space import Space, read_space, value_of
from .study import FIRST_SCORING, SCORING, Study, Trial, open_study

BEST, TRIALS_CSV = "best.yaml", "trials.csv"
SEARCHES = ("grid", "random", "optuna")
DEFAULT_TRIALS = 16


def sweep(
    space: str | Path,
    experiment: str | Path | None = None,
    *,
    trials: int | None = None,
    search: str | None = None,
    objective: str = "label-free",
    asha: bool | None = None,
    minutes: float | None = None,
    concurrency: int | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Try values from `space`, a YAML file or a shipped one's name, and return what `out/result.json` holds.

    `search` is `grid`, `random` or `optuna`. Unset, a space of lists is a grid if `trials` allows it whole.
    `asha` stops weak trials early, and is the default for all but a grid. The other options are `train`'s.
    The same call again resumes the sweep, and a larger `trials` extends it.
    """
    check_counts(trials=trials, minutes=minutes, concurrency=concurrency)
    raw = read_space(space)
    layers = [raw.fixed, *layers_of(experiment, options)]
    base = make_plan(*layers)
    checked = raw.checked([flatten(asdict(base.experiment))])
    rule = find_objective(objective, "target_val" in base.data)
    whole = checked.size is not None and checked.size <= (trials or 4 * DEFAULT_TRIALS)
    search = search or ("grid" if whole else "optuna")
    if search not in SEARCHES:
        raise UserError(f"Unknown --search {search!r}. There are: {', '.join(SEARCHES)}.")
    most = trials or (1 + len(list(checked.grid())) if search == "grid" else DEFAULT_TRIALS)
    for line in (base.introduction(), *base.warnings()):
        say(line)
    nodes.check_job(base.job)

    from .search import propose

    first, every = (max(1, math.ceil(share * base.job.config.adapt.steps)) for share in (FIRST_SCORING, SCORING))
    layers.insert(0, {"detector": base.job.config.detector, "run.evaluate_first": first, "run.evaluate_every": every})
    about = {"space": checked.described(), "objective": rule.name}
    with open_study("sweep", locate(base.job.out), identity_of(base) | about, layers, (BEST, TRIALS_CSV)) as study:
        study.tracker.describe(
            {**about, "method": base.job.config.method}, {"chosen_by": rule.caveat, "out": base.job.out}
        )
        defaults = {key: value_of(base.experiment, key) for key in checked.swept}

        def more() -> Trial | None:
            if len(study.trials) >= most:
                return None
            values = propose(checked, search, base.job.config.seed, study.trials) if study.trials else defaults
            return None if values is None else Trial(f"trial-{len(study.trials):03}", values)

        waiting = [trial for trial in study.trials if trial.state in ("unfinished", "failed")]
        if waiting or more() is not None:
            names = [name for key in ("method", "detector") for name in _choices(checked, key, base)]
            with shared_cluster(study, base, names, most, concurrency) as at_once:
                from .tuning import run_trials

                run_trials(study, waiting, rule, at_once, more, search != "grid" if asha is None else asha, minutes)
        return _conclude(study, checked, rule, search)


def _choices(space: Space, key: str, base: Plan) -> list[str]:
    swept = space.swept.get(key)
    return [getattr(base.job.config, key), *(swept if isinstance(swept, list) else [])]


def _conclude(study: Study, space: Space, rule: Objective, search: str) -> dict[str, Any]:
    # A stopped trial's score is from earlier in its run, and so it ranks below all that got further.
    ranked = sorted(study.trials, key=lambda t: (t.state == "failed", [-part for part in (t.curve or [(0, 0)])[-1]]))
    if not ranked or (best := ranked[0]).state != "finished":
        errors = [f" {trial.name}: {trial.error}" for trial in ranked if trial.error]
        raise TrainingError(f"No trial has finished. The same command resumes the sweep.{''.join(errors[:1])}")
    copy_file(study.folder(best) / MODEL, study.path / MODEL)
    with on_disk(study.folder(best) / CONFIG) as file:
        chosen = build(from_file(file))
    write_config(study.path / BEST, replace(chosen, out=None, run=replace(chosen.run, threads=None)))
    result = {
        **{"kind": "sweep", "run_id": study.tracker.run_id, "seconds": study.seconds, "out": str(study.path)},
        **{"space": space.name, "search": search, "objective": rule.name, "caveat": rule.caveat, "best": best.name},
        "trials": [{**asdict(trial), "objective": trial.objective, "run_id": study.run_id(trial)} for trial in ranked],
    }
    write_stored(study.path / RESULT, result)
    write_text(study.path / TRIALS_CSV, sweep_table(result).csv())
    report(str(study.path))
    for trial in study.trials:
        if trial.state in ("finished", "stopped"):  # these are never resumed, and a checkpoint is large
            folder = study.folder(trial)
            for spent in (*(folder / CHECKPOINTS).glob("*.safetensors"), folder / START, folder / LEADER):
                spent.unlink(missing_ok=True)
    study.tracker.log_metrics({"best/objective": best.objective or 0.0}, len(study.trials))
    study.tracker.describe({}, {"best": best.name})
    for name in (RESULT, REPORT, BEST, TRIALS_CSV):
        study.tracker.log_file(study.path / name)
    study.tracker.log_model(study.path / MODEL)
    return result

"""From what the user said to a job that is ready to run. Every mistake is found here, before Ray starts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from crossteach_trainers.config import ARCHITECTURE, BURN_IN_SETTINGS
from crossteach_trainers.data.dataset import Dataset
from crossteach_trainers.engine.job import Job
from crossteach_trainers.errors import UserError
from crossteach_trainers.files import fingerprint
from crossteach_trainers.names import fold

from . import cluster
from .console import say
from .cookbook import find_recipe
from .datasets import concerns, job_data, make_job
from .fitting import fit_adaptation, fit_burn_in, fit_size
from .machine import absolute
from .plugins import check_pair
from .settings import RECIPES, Experiment, Settings, anchored, build, check_exists, flatten, from_file
from .shared_storage import shared
from .weights import OwnModel, own_model

Data = str | Path | Mapping[str, Any] | None
_KEYS = {"weights": "model.weights", "workers": "run.workers"}


class Options(TypedDict, total=False):
    """What `train`, `sweep` and `compare` take. Each replaces the experiment file's value."""

    recipe: str | None  # the name of a paper's experiment
    source: Data
    target: Data
    out: str | Path | None
    source_val: Data
    target_val: Data
    method: str | None
    detector: str | None
    weights: str | Path | None
    workers: int | None
    seed: int | None
    settings: Mapping[str, Any] | None  # with keys such as `adapt.steps`. They replace all the others.


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    job: Job
    data: dict[str, Dataset]
    weights: str | None  # the name and hash of the user's own model

    @property
    def hashes(self) -> dict[str, str]:
        return {name: part.hash for name, part in self.data.items()}

    @cached_property
    def burn_in_key(self) -> str:
        """The same for plans that can share a burn-in."""
        config = asdict(self.job.config)
        return fingerprint([config[section] for section in ARCHITECTURE + BURN_IN_SETTINGS], self.hashes["source"])

    def introduction(self) -> str:
        config, recipe = self.job.config, self.experiment.recipe
        hardware = "GPU" if config.run.device == "cuda" else "CPU"
        basis = f"the recipe {recipe} on a {hardware}" if recipe else f"the {hardware} defaults"
        images = ", ".join(f"{name} {len(part):,}" for name, part in self.data.items())
        return (
            f"{config.method} on {config.detector}, with {basis}: {config.burn_in.steps:,} burn-in and "
            f"{config.adapt.steps:,} adaptation steps at {config.data.size} pixels.\n{len(self.job.classes)} classes. "
            f"Images: {images}{' (source_val is held out of the source)' * (self.job.source.part == 'rest')}."
        )

    def warnings(self) -> list[str]:
        counts, recipe = {name: len(part) for name, part in self.data.items()}, self.experiment.recipe
        return concerns(self.data, self.job.config.data) + (
            find_recipe(recipe).unlike_the_paper(counts) if recipe else []
        )


def layers_of(experiment: str | Path | None, options: Options) -> list[Settings]:
    """The file, the options and the settings, with every path resolved here, where they were typed."""
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"Unexpected argument {min(unknown)!r}. Other settings go in `settings`.")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # for the download of a backbone
    given = {_KEYS.get(key, key): value for key, value in options.items() if value is not None and key != "settings"}
    if experiment is not None:
        check_exists(absolute(experiment), "The experiment file")
    layers = [from_file(absolute(experiment))] if experiment is not None else []
    return [*layers, anchored(flatten(given)), anchored(flatten(options.get("settings") or {}))]


def make_plan(*layers: Settings) -> Plan:
    given = {key: value for layer in layers for key, value in layer.items()}
    own = own_model(given.get("model.weights"))
    experiment = resolve(*layers, own=own)
    first = own.classes if own else ()  # programs that use the model go by its classes' numbers
    job = make_job(experiment, first)
    if own is not None and not experiment.recipe:
        if lost := _not_among(own.classes, job.classes):
            say(f"The source lacks {len(lost)} of the model's classes, such as {lost[0]!r}, and so will the result.")
        if new := _not_among(job.classes, own.classes):
            say(f"{own.origin} lacks {', '.join(map(repr, new[:20]))}, so it first trains on the source.")
            experiment = resolve(*layers, own=(own := own.as_backbone()))
            job = make_job(experiment, first)
        elif "burn_in.steps" not in given:
            say(f"{own.origin} knows the source's classes, so there is no burn-in.")
            experiment = replace(experiment, burn_in=replace(experiment.burn_in, steps=0))
    if not experiment.recipe:
        usual, experiment = experiment.data, _fitted(experiment, job, {*given, *(own.defaults if own else ())})
        if experiment.data != usual:  # the shards hold images at the size that they are needed in
            job = make_job(experiment, first)
    job = replace(job, config=experiment.config)
    check_pair(job.config)
    return Plan(experiment, shared(job), job_data(job), own.origin if own else None)


def _fitted(experiment: Experiment, job: Job, given: set[str]) -> Experiment:
    """With the defaults that follow from the data, but for the `given` keys."""
    source, data, burn_in, adapt = Dataset(job.source), experiment.data, experiment.burn_in, experiment.adapt
    if not {"data.size", "data.short_side"} & given and (data := fit_size(data, source)) != experiment.data:
        say(f"The source's objects are small, so data.size is {data.size}, and data.crop is {data.crop}.")
    if "burn_in.steps" not in given:
        burn_in = fit_burn_in(burn_in, data.batch, source)
    if "adapt.steps" not in given:
        adapt = fit_adaptation(adapt, data.batch, Dataset(job.target))
    return replace(experiment, data=data, burn_in=burn_in, adapt=adapt)


def _not_among(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(map(fold, others))
    return [name for name in names if fold(name) not in known]


def resolve(*layers: Settings, own: OwnModel | None = None) -> Experiment:
    """The user's settings over a recipe's, or else over the defaults for their model and the hardware."""
    recipe = next((layer["recipe"] for layer in reversed(layers) if "recipe" in layer), None)
    if recipe is not None:
        layers = (find_recipe(str(recipe)).settings, *layers)
    if own is not None:
        layers = ({} if recipe else own.defaults, *layers, own.fixed(layers))
    given = {key for layer in layers for key, value in layer.items() if value}
    for name in ("source", "target", "out"):
        if not {name, f"{name}.path"} & given:
            raise UserError(f"--{name} is missing. A run needs --source, --target and --out.")
    if (experiment := build(*layers)).method == "ht" and experiment.model.weights is None:
        layers = ({"detector": "fcos"}, *layers)  # the paper's. The default has no IoU score to harmonise.
        experiment = build(*layers)
    run = experiment.run
    gpus = 0 if run.device == "cpu" else cluster.gpus()
    if gpus or run.device == "cuda":
        if gpus < run.workers:
            place = "the cluster can have at most" if cluster.is_external() else "this machine has"
            raise UserError(
                f"Each worker needs a GPU, and {place} {gpus} for {run.workers}. "
                "Lower --workers, add GPUs, or set run.device=cpu."
            )
        return build({} if recipe else from_file(RECIPES / "default-gpu.yaml"), *layers, {"run.device": "cuda"})
    kinds = ("", "-timm") if experiment.model.weights is None else ("",)
    suited = [RECIPES / f"default-cpu-{experiment.detector}{kind}.yaml" for kind in kinds if not recipe]
    return build(*(from_file(file) for file in suited if file.is_file()), *layers, {"run.device": "cpu"})

"""The datasets of a run: imported or found in the cache, with their classes matched by name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from crossteach_trainers.config import DataConfig
from crossteach_trainers.data.dataset import DROPPED, DataRef, Dataset
from crossteach_trainers.data.shards import Manifest
from crossteach_trainers.engine.job import Job
from crossteach_trainers.errors import UserError, suggest
from crossteach_trainers.files import cache_folder
from crossteach_trainers.names import fold
from crossteach_trainers.remote import Location, is_remote, locate

from .console import say
from .cookbook import find_recipe
from .fitting import small_side
from .importers.classes import check_map, class_labels
from .importers.formats import Role, choose_splits
from .importers.spec import ClassMap, DataSpec
from .importers.writer import Import, holds_shards, write_shards
from .settings import Experiment

STORED_SIZE = 3  # times `data.size`: larger training images are stored at that, which covers any usual zoom
TINY_PIXELS = 8


@dataclass(frozen=True)
class Opened:
    """Some splits of some shards."""

    spec: DataSpec
    folder: Location
    manifest: Manifest
    splits: tuple[str, ...]

    @property
    def boxes(self) -> Counter[str]:
        return sum((Counter(self.manifest.summary["boxes"][split]) for split in self.splits), Counter())

    def unlabelled(self) -> DataRef:
        return DataRef(str(self.folder), self.splits)

    def labelled(self, classes: Sequence[str], class_map: ClassMap, other: str) -> DataRef:
        """With labels in the order of `classes`, which are those of `other`."""
        _, labels = class_labels(self.manifest.classes, class_map, classes)
        if unmatched := [name for name in self.boxes if name not in labels]:
            free = [name for label, name in enumerate(classes) if label not in {labels.get(n) for n in self.boxes}]
            lines = [f"\n  {name!r} ({self.boxes[name]:,} boxes).{suggest(name, free)}" for name in unmatched[:20]]
            raise UserError(
                f"{self.spec.path} has classes that {other} lacks:{''.join(lines)}\n"
                f"{other.capitalize()} has: {', '.join(classes[:40])}. Rename or drop each with a class map: "
                "classes.OLD=NEW or classes.OLD=null in `train`, and --class-map OLD=NEW or OLD=null elsewhere."
            )
        if not any(labels[name] >= 0 for name in self.boxes):
            raise UserError(
                f"{self.spec.path} has no labelled boxes (it was read as {self.manifest.summary['format']}"
                f"{', through the class map' if class_map else ''}). Give its label file, or its top folder."
            )
        return replace(self.unlabelled(), labels=tuple(labels.get(name, DROPPED) for name in self.manifest.classes))


def open_data(spec: DataSpec, role: Role, labelled: bool = True, max_size: int | None = None) -> Opened:
    """Class maps are applied on reading, so that a new one needs no new shards."""
    if holds_shards(prepared := locate(spec.path)):
        manifest = Manifest.read(prepared)
        return Opened(spec, prepared, manifest, tuple(choose_splits(manifest.splits, spec, role)))
    if is_remote(prepared):
        raise UserError(f"{prepared} holds no shards. Put a dataset on S3 with `crossteach prepare DATA --out s3://…`.")
    job = Import(replace(spec, classes={}), role, labelled, max_size)
    folder = cache_folder() / "shards" / job.key
    manifest = write_shards(job, folder)
    notes = {**manifest.summary["notes"], "broken images skipped": len(manifest.summary["skipped"])}
    if said := [f"{count:,} {note}" for note, count in notes.items() if count]:
        say(f"{spec.path}: {'; '.join(said)}.")
    return Opened(spec, folder, manifest, tuple(manifest.splits))


def make_job(experiment: Experiment, first: Sequence[str] = ()) -> Job:
    """Its classes are in alphabetical order, after any that are in `first`."""
    assert experiment.source is not None and experiment.target is not None and experiment.out is not None
    stored, oracle = STORED_SIZE * experiment.data.size, experiment.method == "oracle"
    opened = {
        "source": open_data(experiment.source, "train", max_size=stored),
        "target": open_data(experiment.target, "train", oracle, stored),
    }
    for name, whole in (("source_val", experiment.source), ("target_val", experiment.target)):
        if (given := getattr(experiment, name)) is not None and given.path == whole.path:  # the same weather
            given = replace(given, fog=given.fog or whole.fog, time_of_day=given.time_of_day or whole.time_of_day)
        data = open_data(given, "val") if given else open_data(whole, "own-val")
        if given or data.boxes:
            opened[name] = data
    labelled = {name: data for name, data in opened.items() if name != "target" or oracle}
    maps = _class_maps(experiment, labelled)
    places = {fold(name): place for place, name in enumerate(first)}
    listed = class_labels(opened["source"].manifest.classes, maps["source"])[0]
    classes = tuple(sorted(listed, key=lambda name: places.get(fold(name), len(first))))
    refs = {name: data.labelled(classes, maps[name], "the source") for name, data in labelled.items()}
    refs.setdefault("target", opened["target"].unlabelled())
    if "source_val" not in refs:
        share = experiment.data.hold_out  # with none held out, thresholds are calibrated on training images
        both = replace(refs["source"], held_out_share=share) if share else refs["source"]
        refs |= {"source": replace(both, part="rest") if share else both, "source_val": replace(both, part="held-out")}
        if not len(Dataset(refs["source"])):
            raise UserError("The source has too few different images to hold some out. Give --source-val.")
    for name, data in labelled.items():
        boxed = {refs[name].labels[data.manifest.classes.index(found)] for found in data.boxes}  # type: ignore[index]
        if absent := [own for label, own in enumerate(classes) if label not in boxed]:
            say(f"{name} has no box of {', '.join(map(repr, absent[:20]))}{' and more' * (len(absent) > 20)}.")
    cache = str(cache_folder() / "burn-in")
    return Job(
        experiment.config,
        classes,
        refs["source"],
        refs["source_val"],
        refs["target"],
        refs.get("target_val"),
        experiment.out,
        cache,
    )


def _class_maps(experiment: Experiment, labelled: dict[str, Opened]) -> dict[str, ClassMap]:
    """Each dataset's own rules, over those for all of them."""
    recipe = find_recipe(experiment.recipe).settings if experiment.recipe else {}
    typed = {old: new for old, new in experiment.classes.items() if f"classes.{old}" not in recipe}
    check_map(typed, [name for data in labelled.values() for name in data.manifest.classes], "any dataset")
    maps = {}
    for name, data in labelled.items():
        sharing = [other for other in labelled.values() if other.spec == data.spec]
        check_map(data.spec.classes, [own for other in sharing for own in other.manifest.classes], data.spec.path)
        maps[name] = {fold(old): new for rules in (experiment.classes, data.spec.classes) for old, new in rules.items()}
    return maps


def job_data(job: Job) -> dict[str, Dataset]:
    refs = {"source": job.source, "source_val": job.source_val, "target": job.target, "target_val": job.target_val}
    return {name: Dataset(ref) for name, ref in refs.items() if ref is not None}


def leaks(training: dict[str, Dataset], validation: dict[str, Dataset]) -> list[str]:
    """A sentence for each pair of a training and a validation set that share an image's content."""
    found = []
    for train_name, train in training.items():
        names = dict(zip(train.column("digest"), train.column("name"), strict=True))
        for name, data in validation.items():
            pairs = zip(data.column("digest"), data.column("name"), strict=True)
            if shared := [(own, names[digest]) for digest, own in pairs if digest in names]:
                found.append(
                    f"{len(shared):,} of the {len(data):,} images in {name} are also in {train_name}, which can "
                    f"flatter its scores. The first: {shared[0][0]} is {shared[0][1]}."
                )
    return found


def concerns(data: dict[str, Dataset], config: DataConfig) -> list[str]:
    """What a user should know about a run's data."""
    source = data["source"]
    found = leaks(
        *({name: part for name, part in data.items() if name.endswith("_val") == val} for val in (False, True))
    )
    if set(source.column("digest")) >= set(data["target"].column("digest")):
        found.append("Every target image is also a source image, so there is no new domain to adapt to.")
    if (side := small_side(source, config)) < TINY_PIXELS:
        found.append(f"At data.size={config.size}, a fifth of source boxes are under {side:.0f} pixels. Raise it.")
    return found

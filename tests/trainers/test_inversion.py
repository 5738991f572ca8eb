"""A target that is bright where the source is dark."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import tiny
from crossteach_trainers.engine.events import Notice, Scored
from crossteach_trainers.engine.run import Run
from crossteach_trainers.evaluation.label_free import LabelFreeScore

AUTO = {**tiny.TRAINED, "method": "bridge", "adapt.batch_norm": "auto", "pseudo.threshold": None}


def negatives(rows):
    for row in rows:
        yield tiny.row(ImageOps.invert(Image.open(io.BytesIO(row.image))), row.boxes, row.labels, name=row.name)


def run(data, cache, folder, rows, changes=()):
    """What it chose, and each row's AP50 on the target as it is."""
    target = tiny.shards(folder / "data", rows)
    job = tiny.job(data, folder, {**AUTO, **dict(changes)}, cache, target=target.unlabelled(), target_val=target)
    events = list(Run(job).events())
    chosen = {key: value for event in events if isinstance(event, Notice) for key, value in event.chosen.items()}
    return chosen, {event.row: event.scores["target_val"]["ap50"] for event in events if isinstance(event, Scored)}


def test_a_negative_target_is_noticed_and_learnt_as_it_is(data, cache, tmp_path):
    longer = {"method": "mean-teacher", "adapt.steps": 60, "adapt.lr": 5e-3, "adapt.ema": 0.8, "deliver": "final"}
    chosen, ap50 = run(data, cache, tmp_path, negatives(tiny.scenes(24, 7)), longer)
    assert chosen == {"adapt.invert": "true"}
    assert ap50["final"] > max(ap50["burn_in"], ap50["target_bn"]) + 30


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (list, {}),
        (negatives, {"adapt.invert": False}),
        (negatives, {"adapt.batch_norm": "target"}),
        (negatives, {"method": "crossteach_trainers.methods.bridge:Bridge"}),
    ],
)
def test_the_teacher_otherwise_sees_the_target_itself(change, settings, data, cache, tmp_path):
    assert "adapt.invert" not in run(data, cache, tmp_path, change(tiny.scenes(24, 7)), settings)[0]


def test_the_teacher_sees_a_negative_and_the_student_the_targets_look(data, tmp_path):
    def views(invert):
        run = Run(tiny.job(data, tmp_path, {"method": "bridge", "bridge.restyle": 1, "adapt.invert": invert}))
        method, steps = run._stage(run.kind, tiny.detector(), run.config.adapt, tiny.Purpose.SOURCE, tiny.ScoreScale())
        batch = next(steps.batches(range(1), tiny.CPU.device))
        return batch, method.student_views(batch, 1.0)[0].images

    (plain, restyled), (batch, negative) = views(False), views(True)
    assert batch.target.images.equal(plain.target.images)
    torch.testing.assert_close(batch.weak_target.images, 1 - plain.weak_target.images)
    torch.testing.assert_close(negative.mean((2, 3)), plain.weak_target.images.mean((2, 3)), atol=0.05, rtol=0)
    assert np.corrcoef(restyled[0, 1].flatten(), negative[0, 1].flatten())[0, 1] < -0.5


def test_the_label_free_score_judges_on_negatives_of_the_source():
    source = list(tiny.scenes(1, 0))
    target = list(negatives(source))
    [judged] = LabelFreeScore(target, source, 96, inverted=True).restyled
    pixels = [np.asarray(Image.open(io.BytesIO(row.image)), int) for row in (judged, *target)]
    assert np.abs(np.subtract(*pixels)).max() <= 1

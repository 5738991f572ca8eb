import math

import pytest
import torch

import tiny
from crossteach_trainers.detectors import DETECTORS
from crossteach_trainers.engine.runtime import Runtime
from crossteach_trainers.engine.step import Stepper
from crossteach_trainers.methods import METHODS
from crossteach_trainers.methods.alignment import SOURCE, TARGET
from crossteach_trainers.methods.batch_norm import batch_norms, estimate_statistics
from crossteach_trainers.ops.boxes import contains
from crossteach_trainers.structures import Batch, Features

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
RUNTIMES = [
    ("cpu", "fp32"),
    ("cpu", "bf16"),
    pytest.param("cuda", "bf16", marks=needs_gpu),
    pytest.param("cuda", "fp16", marks=needs_gpu),
]


@pytest.mark.parametrize(("device", "precision"), RUNTIMES)
@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("name", METHODS)
def test_every_method_moves_both_networks_on_every_detector(name, detector, device, precision, data):
    method = tiny.method({"method": name, "detector": detector})
    stepper = Stepper(method, Runtime(torch.device(device), precision))
    before = tiny.snapshot(method)
    assert tiny.same(tiny.snapshot(method.student), tiny.snapshot(method.teacher))
    for step in range(20 if precision == "fp16" else 2):  # fp16 first has to find its scale
        terms, fault = stepper(tiny.batch(data, method.config, step, torch.device(device)), 2)
        assert fault is None
    assert any(term.startswith("target/") and value > 0 for term, value in terms.items()) == method.uses_target
    moved = {name for name, tensor in method.state_dict().items() if not torch.equal(tensor, before[name])}
    for network in ("student", "teacher"):
        assert any(name.startswith(network) and name.endswith("conv1.0.weight") for name in moved)
    assert not method.teacher.training
    assert {parameter.dtype for parameter in method.teacher.parameters()} == {torch.float32}


def test_fp16_skips_overflows_until_it_finds_its_scale(data):
    method = tiny.method({"method": "source-only"})
    stepper, batch = Stepper(method, Runtime(torch.device("cpu"), "fp16")), tiny.batch(data, method.config)
    stepper.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30, backoff_factor=2.0**-8)
    before = tiny.snapshot(method)
    assert stepper(batch, 1)[1] is None
    assert tiny.same(before, tiny.snapshot(method))
    assert [stepper(batch, 1)[1] for _ in range(3)] == [None] * 3
    assert not tiny.same(before, tiny.snapshot(method))


@pytest.mark.parametrize("batch_norm", ["separate", "mixed"])
def test_the_teacher_is_the_students_average_statistics_included(batch_norm, data):
    method = tiny.method({"adapt.ema": 0.9, "adapt.batch_norm": batch_norm})
    before = tiny.snapshot(method.teacher)
    Stepper(method, tiny.CPU)(tiny.batch(data, method.config), 2)
    student = method.student.state_dict()
    for name, value in method.teacher.state_dict().items():
        expected = 0.9 * before[name] + 0.1 * student[name] if value.is_floating_point() else student[name]
        torch.testing.assert_close(value, expected)
    assert batch_norms(method.teacher)[0].num_batches_tracked == (1 if batch_norm == "mixed" else 2)


def first_layer_input(detector, images):
    backbone = detector.backbone
    return backbone.network.conv1[0]((images - backbone.mean) / backbone.std)


def test_with_target_statistics_the_teacher_follows_the_weak_target_view(data):
    method = tiny.method()
    batch = tiny.batch(data, method.config)
    variance, mean = torch.var_mean(first_layer_input(method.teacher, batch.weak_target.images), (0, 2, 3))
    Stepper(method, tiny.CPU)(batch, 2)
    torch.testing.assert_close(batch_norms(method.teacher)[0].running_mean, 0.05 * mean)
    torch.testing.assert_close(batch_norms(method.teacher)[0].running_var, 0.95 + 0.05 * variance)


def test_frozen_statistics_stay(data):
    method = tiny.method({"adapt.batch_norm": "frozen"})
    Stepper(method, tiny.CPU)(tiny.batch(data, method.config), 2)
    assert not any(layer.running_mean.any() for layer in batch_norms(method))


def test_estimated_statistics_are_the_mean_over_batches(data):
    detector = tiny.method().teacher
    views = [tiny.batch(data, tiny.config(), step).weak_target for step in range(3)]
    estimate_statistics(detector, views)
    expected = first_layer_input(detector, torch.cat([view.images for view in views])).mean((0, 2, 3))
    torch.testing.assert_close(batch_norms(detector)[0].running_mean, expected)
    assert not any(module.training for module in detector.modules())


@pytest.mark.parametrize("detector", DETECTORS)
def test_an_images_pseudo_labels_do_not_depend_on_its_batch(detector, data):
    method = tiny.method({"method": "vt", "detector": detector}).train()
    view = tiny.batch(data, method.config).weak_target
    company = torch.cat([view.images[:1], 1 - view.images[1:]])
    with method.teaching():
        first, second = (
            method.teacher.detect(method.teacher.features(x), view.extent, 0, 20) for x in (view.images, company)
        )
    assert first.valid[0].any()
    assert all(torch.equal(a[0], b[0]) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize("name", ["vt", "ht"])
def test_a_bad_step_reaches_neither_network_nor_thresholds(name, data):
    method = tiny.method({"method": name, "vt.alpha": 0.5})
    stepper, batch = Stepper(method, tiny.CPU), tiny.batch(data, method.config)
    before = tiny.snapshot(method)
    batch.source.images[0, 0, 0, 0] = math.nan
    assert stepper(batch, 2)[1] == "source/class"
    assert tiny.same(before, tiny.snapshot(method))
    assert not stepper.optimizer.state


def test_hts_target_loss_is_eq_9_as_released(data):
    """The same terms, written location by location."""
    method = tiny.method({"adapt.batch_norm": "frozen", "ht.top": 0.1, "data.batch": 1, "data.zoom": [0.7, 0.7]})
    batch = tiny.batch(data, method.config)
    terms = {name: term.total / term.count.clamp(min=1) for name, term in method(batch, 1.0).items()}
    teacher = method.teacher.dense(method.teacher.features(batch.weak_target.images))
    student = method.student.dense(method.student.features(batch.target.images))
    harmonies, class_loss, iou_loss = [], 0.0, 0.0
    for i in contains(batch.target.extent, teacher.points)[0].nonzero()[:, 0]:
        ys, ps = teacher.logits[0, i].sigmoid().tolist(), student.logits[0, i].sigmoid().tolist()
        u, v = teacher.iou_logits[0, i].sigmoid().item(), student.iou_logits[0, i].sigmoid().item()
        harmonies.append(math.sqrt(max(ys) * u))
        class_loss -= sum(
            (y - p) ** 2 * (y * math.log(p) + (1 - y) * math.log(1 - p)) for y, p in zip(ys, ps, strict=True)
        )
        iou_loss -= math.exp(harmonies[-1] - 1) * (u * math.log(v) + (1 - u) * math.log(1 - v))
    assert len(harmonies) < len(teacher.points)
    in_s = sorted(harmonies)[-(len(harmonies) // 10) :]
    assert terms["target/class"].item() == pytest.approx(4 * class_loss / max(1, sum(in_s)), rel=1e-3)
    assert terms["target/iou"].item() == pytest.approx(iou_loss / len(harmonies), rel=1e-4)


def test_alignment_terms_by_hand(data):
    method = tiny.method({"method": "vt"})
    for discriminators, probability in ((method.alignment.image, 0.8), (method.alignment.instance, 0.5)):
        torch.nn.init.zeros_(discriminators[0][-1].weight)
        torch.nn.init.constant_(discriminators[0][-1].bias, math.log(probability / (1 - probability)))
    view = tiny.batch(data, method.config).source
    features = method.student.features(view.images)
    for domain, right in ((SOURCE, 0.2), (TARGET, 0.8)):
        terms = {name: (t.total / t.count).item() for name, t in method.alignment(features, view, domain).items()}
        expected = [-math.log(right), math.log(2), 0.3**2]
        assert [terms["image_8"], terms["instance_8"], terms["consensus_8"]] == pytest.approx(expected, rel=1e-5)


def test_features_are_pushed_to_fool_the_discriminators_most_inside_boxes(data):
    method = tiny.method({"method": "vt", "vt.consensus": False})
    view = tiny.batch(data, method.config).source
    features = Features(*([x.detach().requires_grad_() for x in maps] for maps in method.student.features(view.images)))

    def loss(features, view=view):
        return sum(term.total / term.count for term in method.alignment(features, view, SOURCE).values())

    loss(features).backward()
    assert loss(Features(*([x - 100 * x.grad for x in maps] for maps in features))) > loss(features)
    everywhere = view._replace(boxes=tiny.boxes([[0, 0, 64, 64]]))
    nowhere = view._replace(boxes=tiny.boxes([[0, 0, 0, 0]]))
    doubled = features._replace(neck=[2 * level for level in features.neck])
    assert loss(features, everywhere).item() == pytest.approx(loss(doubled, nowhere).item())


def test_vt_without_pseudo_labels_still_uses_every_parameter(data):
    method = tiny.method({"method": "vt", "vt.initial_threshold": 1.0})
    sum(term.total for term in method(tiny.batch(data, method.config), 0.5).values()).backward()
    assert method.pseudo_labels.sum() == 0
    assert all(parameter.grad is not None for parameter in method.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("name", ["vt", "ht"])
def test_a_method_never_looks_at_labels_that_target_views_carry(name, data):
    labelled = tiny.batch(data, tiny.config())
    bare = Batch(labelled.source, *(view._replace(boxes=None) for view in labelled[1:]))
    first, second = (tiny.method({"method": name})(batch, 0.5) for batch in (labelled, bare))
    assert first == second


def test_rates_follow_the_runs_length():
    short, long = (tiny.method({"method": "vt", "adapt.ema": None, "adapt.steps": steps}) for steps in (120, 30_000))
    assert (short.stage.ema_rate, long.stage.ema_rate) == pytest.approx((0.9, 0.9996))
    assert (short.caps.alpha, long.caps.alpha) == pytest.approx((1 - 1 / 120, 1 - 1 / 30_000))

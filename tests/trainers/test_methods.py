import math

import pytest
import torch

import tiny
from crossteach_trainers.config import PseudoConfig
from crossteach_trainers.detectors import DETECTORS, detector_class
from crossteach_trainers.detectors.base import DenseDetector, Guide, without_regression
from crossteach_trainers.engine.runtime import Runtime
from crossteach_trainers.engine.step import Stepper
from crossteach_trainers.methods import METHODS, method_class
from crossteach_trainers.methods.alignment import SOURCE, TARGET
from crossteach_trainers.methods.batch_norm import batch_norms, estimate_statistics
from crossteach_trainers.methods.thresholds import FixedThreshold
from crossteach_trainers.ops.boxes import contains
from crossteach_trainers.ops.sampling import mask_blocks
from crossteach_trainers.structures import Batch, Features, ScoreScale

RUNTIMES = [
    ("cpu", "fp32"),
    ("cpu", "bf16"),
    pytest.param("cuda", "bf16", marks=tiny.needs_gpu),
    pytest.param("cuda", "fp16", marks=tiny.needs_gpu),
]


@pytest.mark.parametrize(("device", "precision"), RUNTIMES)
@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("name", METHODS)
def test_every_method_moves_both_networks_on_every_detector(name, detector, device, precision, data):
    if (name, detector) == ("ht", "faster-rcnn"):  # the one pair that is refused
        assert method_class(name).needs_dense and not issubclass(detector_class(detector), DenseDetector)
        return
    # In so short a stage, CAPS would soon lift the thresholds above every score of an untrained network.
    method = tiny.method({"method": name, "detector": detector, "vt.alpha": 1})
    stepper = Stepper(method, Runtime(torch.device(device), precision))
    before = tiny.snapshot(method)
    assert tiny.same(tiny.snapshot(method.student), tiny.snapshot(method.teacher))
    used = set()
    stepper.optimizer.register_step_pre_hook(
        lambda *_: used.update(p for p in stepper.parameters if p.grad is not None)
    )
    for step in range(20 if precision == "fp16" else 2):  # fp16 first has to find its scale
        terms, fault = stepper(tiny.batch(data, method.config, step, torch.device(device)), 2)
        assert fault is None
    assert any(term.startswith("target/") and value > 0 for term, value in terms.items()) == method.uses_target
    moved = {name for name, tensor in method.state_dict().items() if not torch.equal(tensor, before[name])}
    for network in ("student", "teacher"):
        assert any(name.startswith(network) and name.endswith("conv1.0.weight") for name in moved)
    assert len(used) == len(stepper.parameters)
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
    method = tiny.method(
        {"adapt.batch_norm": "frozen", "ht.top": 0.1, "ht.target_weight": 1, "data.batch": 1, "data.zoom": [0.7, 0.7]}
    )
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
    for discriminators, probability in ((method.alignments[0].image, 0.8), (method.alignments[0].instance, 0.5)):
        torch.nn.init.zeros_(discriminators[0][-1].weight)
        torch.nn.init.constant_(discriminators[0][-1].bias, math.log(probability / (1 - probability)))
    view = tiny.batch(data, method.config).source
    features = method.student.features(view.images)
    for domain, right in ((SOURCE, 0.2), (TARGET, 0.8)):
        terms = {name: (t.total / t.count).item() for name, t in method.alignments[0](features, view, domain).items()}
        expected = [-math.log(right), math.log(2), 0.3**2]
        assert [terms["image_8"], terms["instance_8"], terms["consensus_8"]] == pytest.approx(expected, rel=1e-5)


def test_features_are_pushed_to_fool_the_discriminators_most_inside_boxes(data):
    method = tiny.method({"method": "vt", "vt.consensus": False})
    view = tiny.batch(data, method.config).source
    features = Features(*([x.detach().requires_grad_() for x in maps] for maps in method.student.features(view.images)))

    def loss(features, view=view):
        return sum(term.total / term.count for term in method.alignments[0](features, view, SOURCE).values())

    loss(features).backward()
    assert loss(Features(*([x - 100 * x.grad for x in maps] for maps in features))) > loss(features)
    everywhere = view._replace(boxes=tiny.boxes([[0, 0, 64, 64]]))
    nowhere = view._replace(boxes=tiny.boxes([[0, 0, 0, 0]]))
    doubled = features._replace(neck=[2 * level for level in features.neck])
    assert loss(features, everywhere).item() == pytest.approx(loss(doubled, nowhere).item())


def test_vt_without_pseudo_labels_still_uses_every_parameter(data):
    method = tiny.method({"method": "vt", "pseudo.threshold": 1.0})
    sum(term.total for term in method(tiny.batch(data, method.config), 0.5).values()).backward()
    assert method.pseudo_labels.sum() == 0
    assert all(parameter.grad is not None for parameter in method.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("name", ["bridge", "vt", "ht"])
def test_a_method_never_looks_at_labels_that_target_views_carry(name, data):
    labelled = tiny.batch(data, tiny.config())
    bare = Batch(labelled.source, *(view._replace(boxes=None) for view in labelled[1:]))
    first, second = (tiny.method({"method": name})(batch, 0.5) for batch in (labelled, bare))
    assert first == second


def test_rates_follow_the_runs_length():
    short, long = (tiny.method({"method": "vt", "adapt.ema": None, "adapt.steps": steps}) for steps in (120, 30_000))
    assert (short.stage.ema_rate, long.stage.ema_rate) == pytest.approx((0.9, 0.9996))
    assert (short.rule.alpha, long.rule.alpha) == pytest.approx((1 - 1 / 120, 1 - 1 / 30_000))


def values(method, batch):
    return {name: (term.total / term.count.clamp(min=1)).item() for name, term in method(batch, 1.0).items()}


@pytest.mark.parametrize(
    ("detector", "kept"),
    [("fcos", {"class"}), ("yolov5", {"object", "class"}), ("faster-rcnn", {"rpn/class", "class"})],
)
def test_at_regresses_no_pseudo_box(detector, kept, data):
    terms = values(tiny.method({"method": "at", "detector": detector}), tiny.batch(data, tiny.config()))
    assert {term.removeprefix("target/").split("_")[0] for term in terms if term.startswith("target/")} == kept
    assert {"align_source/image", "align_target/image"} <= set(terms)


@pytest.mark.parametrize("detector", DETECTORS)
def test_soft_distillation_is_at_rest_when_the_student_is_the_teacher(detector, data):
    network, view = tiny.detector({"detector": detector}).eval(), tiny.batch(data, tiny.config()).source
    features = Features([], [level.detach().requires_grad_() for level in network.features(view.images).neck])

    def pull(guide):
        loss = sum(term.total for term in without_regression(network.loss(features, view, guide)).values())
        return sum(g.abs().sum() for g in torch.autograd.grad(loss, features.neck, allow_unused=True) if g is not None)

    other = Features([], [level.detach() + 1 for level in features.neck])
    assert pull(Guide(network, features)) < 1e-3 * pull(Guide(network, other))


def test_aldi_masks_half_of_the_blocks_and_erases_none(data):
    seeds = torch.arange(200)
    masked = mask_blocks(torch.rand(200, 3, 64, 80), seeds, 16, 0.5)
    flat = (masked[:, 0].unflatten(1, (4, 16)).unflatten(3, (5, 16)).std((2, 4)) < 1e-6).float()
    assert flat.mean() == pytest.approx(0.5, abs=0.03)
    assert (flat.mean(0) - 0.5).abs().max() < 0.15
    assert method_class("aldi").target_view(tiny.config()).erase == ()


@pytest.mark.parametrize(
    ("switch", "gone"),
    [("vt.instance", {"instance", "consensus"}), ("vt.consensus", {"consensus"}), ("vt.saliency", set())],
)
def test_each_of_vts_switches_removes_its_part(switch, gone, data):
    batch = tiny.batch(data, tiny.config())
    whole, ablated = (values(tiny.method({"method": "vt", switch: on}), batch) for on in (True, False))
    assert {name.split("/")[1].split("_")[0] for name in whole.keys() - ablated.keys()} == gone
    assert ablated != whole


@pytest.mark.parametrize("caps", [True, False])
def test_thresholds_move_only_with_caps(caps, data):
    method = tiny.method({"method": "vt", "vt.caps": caps})
    before = method.rule.thresholds.clone()
    Stepper(method, tiny.CPU)(tiny.batch(data, method.config), 1)
    assert torch.equal(before, method.rule.thresholds) != caps


@pytest.mark.parametrize(
    ("crowd", "threshold", "candidates", "labels"),
    [(3, None, 128, 16), (50, None, 200, 100), (200, None, 512, 400), (3, 0.5, 128, 128)],
)
def test_the_sources_crowds_bound_an_images_best_pseudo_labels(crowd, threshold, candidates, labels):
    rule = FixedThreshold(1, PseudoConfig(threshold), ScoreScale(crowd=crowd))
    assert rule.most_candidates == candidates
    kept = rule(tiny.boxes([[0, 0, 9, 9]] * candidates)).valid[0]
    assert kept.tolist() == [True] * labels + [False] * (candidates - labels)


def test_hm_rank_trains_on_s_alone(data):
    batch = tiny.batch(data, tiny.config())
    method = tiny.method({"ht.selection": "rank", "ht.top": 0.05})
    assert method(batch, 1.0)["target/box"].count == method.pseudo_labels.sum() < 20


@pytest.mark.parametrize(
    ("name", "detector"), [("bridge", "yolo"), ("vt", "yolov5"), ("ht", "fcos"), ("aldi", "faster-rcnn")]
)
def test_accumulation_gives_the_step_of_the_whole_batch(name, detector, data):
    changes = {
        "method": name,
        "detector": detector,
        "adapt.batch_norm": "frozen",
        "optimizer.name": "sgd",
        "data.batch": 5,
    }
    results = []
    for parts in (1, 3):
        method = tiny.method({**changes, "run.accumulate": parts})
        stepper, gradients = Stepper(method, tiny.CPU), []
        stepper.optimizer.register_step_pre_hook(
            lambda *_, s=stepper, g=gradients: g.extend(p.grad.clone() for p in s.parameters)
        )
        terms, _ = stepper(tiny.batch(data, method.config), 2)
        results.append((terms, gradients, method.pseudo_labels, tiny.snapshot(method)))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("ignore", [True, False])
def test_doubtful_candidates_are_ignored_or_background(ignore, data):
    changes = {"pseudo.threshold": 0.9, "pseudo.candidate_threshold": 0.0, "pseudo.ignore_doubtful": ignore}
    method = tiny.method({"method": "mean-teacher", **changes})
    assert (values(method, tiny.batch(data, method.config))["target/class"] == 0) == ignore

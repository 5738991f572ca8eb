import pytest
from hypothesis import given
from hypothesis import strategies as st

import crossteach
from crossteach.studies.search import propose
from crossteach.studies.space import Range, Space, read_space
from crossteach.studies.study import Trial
from user_files import text


def checked(tmp_path, content, **settings):
    space = read_space(text(tmp_path / "space.yaml", content))
    return space.checked([{"method": "ht", "detector": "fcos"}, space.fixed, settings])


@pytest.mark.parametrize("name", crossteach.spaces())
def test_each_shipped_space_is_valid_and_changes_its_method(name):
    space = read_space(name)
    assert space.checked([space.fixed]).swept.keys() == space.swept.keys()


def test_dotted_and_nested_keys_mean_the_same_and_take_their_own_types(tmp_path):
    dotted = "method: vt\nvt.bins: [10, 20, 1e1]\nadapt.lr: {low: 1e-4, high: 1e-3, log: true}\ndata.zoom: [[1, 1], [0.5, 2]]\nstrong.erase: [0.5]"
    nested = "method: vt\nvt:\n  bins: [10, 20]\nadapt:\n  lr:\n    low: 0.0001\n    high: 0.001\n    log: yes\ndata: {zoom: [[1, 1], [0.5, 2]]}"
    expected = {"vt.bins": [10, 20], "data.zoom": [[1, 1], [0.5, 2]], "adapt.lr": Range(1e-4, 1e-3, True)}
    assert checked(tmp_path, dotted).swept == checked(tmp_path, nested).swept == expected


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("ht.beta: [0, 1]", {"method": "vt"}, "vt does not read it"),
        ("ht.beta: [0, 1]", {"method": "ht", "detector": "yolo"}, "yolo does not read it"),
        ("pseudo.threshold: [0.5, 0.6]", {}, "ht does not read it"),
        ("vt.bins: [5, 9]", {"method": "vt", "vt.caps": False}, "vt.caps is false"),
        ("burn_in.lr: [0.1, 0.2]", {"burn_in.steps": 0}, "no burn-in"),
        ("ht.bta: [0, 1]", {}, "Did you mean 'ht.beta'"),
        ("ht.beta: [0, 2]", {}, "ht.beta cannot be '2'"),
        ("ht.beta: {low: 0, high: 1, log: true}", {}, "above 0"),
        ("ht.beta: {min: 0, max: 1}", {}, "a range such as"),
        ("ht.selection: {low: rank, high: weight}", {}, "needs numbers"),
        ("ht.beta: 0.5", {}, "a list or a range"),
    ],
)
def test_a_space_that_cannot_work_is_refused(content, settings, message, tmp_path):
    with pytest.raises(crossteach.UserError, match=message):
        checked(tmp_path, content, **settings)


def test_a_key_may_matter_to_only_one_of_the_swept_methods(tmp_path):
    assert checked(tmp_path, "method: [ht, vt]\nht.beta: [0, 1]").size == 4


def explore(space, search, seed, count, objective=lambda values: 0.0):
    trials = []
    while len(trials) < count and (values := propose(space, search, seed, trials)) is not None:
        trials.append(Trial(str(len(trials)), values, "finished", [(100, objective(values))]))
    return [trial.values for trial in trials]


@given(st.sampled_from(["grid", "random", "optuna"]), st.integers(0, 2**32 - 1))
def test_a_search_covers_a_small_space_once_and_ends(search, seed):
    points = explore(Space("", {}, {"a": [1, None], "b": ["x", "y"]}), search, seed, 9)
    assert sorted(map(str, points)) == sorted(str({"a": a, "b": b}) for a in (1, None) for b in "xy")


def test_optuna_learns_from_the_trials_and_repeats_with_its_seed():
    space = Space("", {}, {"x": Range(0.001, 10.0, True), "n": Range(1, 9, False)})
    first, again, chance = (
        explore(space, search, 3, 40, lambda v: -abs(v["n"] - 7)) for search in ("optuna", "optuna", "random")
    )
    assert first == again
    assert all(0.001 <= point["x"] <= 10 and type(point["n"]) is int for point in first)
    assert sum(abs(p["n"] - 7) for p in first[20:]) < 0.7 * sum(abs(p["n"] - 7) for p in chance[20:])

import pytest

from crossteach import UserError
from crossteach.settings import RECIPES, build, from_file, from_words
from user_files import text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_type_it(encoding, tmp_path, monkeypatch):
    for name in ("home/old", "project/new", "project/configs"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    lines = [
        "---",
        "source: ~/old  # from last year",
        "target: {path: ../new, fog: 0.02}",
        "out: runs/first",
        "burn_in: &stage",
        "    lr: 1e-4",
        "    steps: 2e3",
        "adapt:",
        "  <<: *stage",
        "  steps: 10_000",
        "data.zoom: [.5, 2]",
        "model: {pretrained: No}",
        "vt:",
        "method:\N{NO-BREAK SPACE}VT",
        "ap_rule: VOC07",
        "classes: {no: off, 1.10: null, Van: car}",
    ]
    experiment = build(from_file(text(tmp_path / "project/configs/a.yaml", "\r\n".join(lines), encoding)))
    assert (experiment.source.path, experiment.target.path) == (
        str(tmp_path / "home/old"),
        str(tmp_path / "project/new"),
    )
    assert (experiment.out, experiment.target.fog) == (str(tmp_path / "project/configs/runs/first"), "0.02")
    assert (experiment.burn_in.steps, experiment.adapt.steps, experiment.adapt.lr) == (2000, 10_000, 1e-4)
    assert (experiment.data.zoom, experiment.model.pretrained) == ((0.5, 2.0), False)
    assert (experiment.method, experiment.ap_rule) == ("vt", "voc07")
    assert experiment.classes == {"no": "off", "1.10": None, "Van": "car"}


def test_later_layers_win_key_by_key():
    words = from_words(["adapt.lr=3e-4", "data.zoom=[1,1]", "adapt.ema=null", "model.weights=yolo11n"])
    experiment = build(from_file(RECIPES / "default-gpu.yaml"), {"adapt.ema": 0.9}, words)
    assert (experiment.adapt.lr, experiment.adapt.steps, experiment.adapt.ema) == (3e-4, 6000, None)
    assert (experiment.data.zoom, experiment.data.size, experiment.detector) == ((1, 1), 640, "yolo")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("adapt.step=5", "Unknown key 'adapt.step'. Did you mean 'adapt.steps'?"),
        ("steps=5", "Did you mean 'burn_in.steps' or 'adapt.steps'?"),
        ("adapt=5", "adapt is a section"),
        ("adapt.steps", "is not KEY=VALUE"),
        ("adapt.steps=many", "adapt.steps cannot be 'many'"),
        ("adapt.steps=-1", "greater than or equal to 0"),
        ("adapt.lr=inf", "finite"),
        ("adapt.batch_norm=targte", "'target', 'separate', 'mixed' or 'frozen'"),
        ("model.width=100", "multiple of 16"),
        ("data.zoom=[0,1]", "data.zoom must"),
        ("adapt.invert=true adapt.batch_norm=target", "cannot be target"),
        ("adapt.target_turn=45", "multiple of 90"),
        ("method=htt", "Did you mean 'ht'?"),
        ("run.workers=99", "too many to share a batch"),
        ("target.split=val", "Give --target"),
    ],
)
def test_a_mistake_gets_a_message(word, message):
    with pytest.raises(UserError) as error:
        build(from_words(word.split()))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2", "given twice"),
        ("- seed", "key: value"),
        ("adapt:\n\tlr: 1", "not tabs"),
        ("seed: [1", "line 1"),
        ("seed: !!python/name:os.getpid", "constructor"),
    ],
)
def test_yaml_in_doubt(content, message, tmp_path):
    with pytest.raises(UserError, match=rf"a\.yaml.*{message}"):
        from_file(text(tmp_path / "a.yaml", content))

import pytest

from crossteach.scenes import write_scenes
from user_files import understood


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """The cache and the MLflow store, apart from the developer's own."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CROSSTEACH_HOME", str(folder))
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        yield folder


@pytest.fixture
def read(tmp_path_factory):
    return lambda data, **options: understood(data, tmp_path_factory.mktemp("shards"), **options)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder with `source`, `val` and `hazy`: each a folder of images and a COCO file."""
    folder = tmp_path_factory.mktemp("scenes")
    for seed, (name, count) in enumerate({"source": 60, "val": 12, "hazy": 12}.items()):
        file = write_scenes(folder, name, count, 80, name == "hazy", seed)
        file.write_text(file.read_text().replace('"disc"', r'"[b]disc@1/..<b>&\""'))  # not a valid key, and not markup
    return folder


@pytest.fixture(scope="session")
def given(scenes):
    return ["--source", scenes / "source.json", "--target", scenes / "hazy"]


@pytest.fixture(scope="session")
def store(home):
    from crossteach.store import open_store

    return open_store()[0]

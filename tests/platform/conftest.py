import pytest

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

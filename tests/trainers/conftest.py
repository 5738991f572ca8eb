import pytest
import torch

import tiny


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    sizes = {"source": (12, 0), "source_val": (5, 0), "target": (7, 120), "target_val": (5, 120)}
    return {
        name: tiny.shards(folder / name, tiny.scenes(count, seed, shift))
        for seed, (name, (count, shift)) in enumerate(sizes.items())
    }

import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # two files run at a time, and idle threads would spin against each other
gc.set_threshold(100_000)  # as the command does, or Python would scan all of torch again and again
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs ../shared/data")
    return folder

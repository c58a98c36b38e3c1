import os
from contextlib import suppress
from pathlib import Path

import pytest
import torch

# The tests of devices run on a machine that has only torch and pytest.
with suppress(ImportError):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
    settings.load_profile("seeded")

# Workers use one thread, and exact comparisons with them need the same here.
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The slowest file first, so that two processes end together."""
    items.sort(key=lambda item: "test_faults" not in item.nodeid)


@pytest.fixture(scope="session")
def mnist_dir():
    folder = os.environ.get("SHIFTSWEEP_DATA")
    if not folder or not list(Path(folder).glob("MNIST/raw/train-images*")):
        pytest.skip("needs MNIST/raw in the folder that SHIFTSWEEP_DATA names")
    return Path(folder)


@pytest.fixture(scope="session")
def tables_dir():
    folder = Path(os.environ.get("SHIFTSWEEP_DATA", ""), "tables").absolute()
    if not (folder / "heart_disease").is_dir():
        pytest.skip("needs tables/heart_disease and tables/bike_sharing in the folder that SHIFTSWEEP_DATA names")
    return folder


@pytest.fixture(autouse=True)
def _work_in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

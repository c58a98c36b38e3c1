import gc
import os
import shutil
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
# Else onnxruntime reports its use to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_collection_modifyitems(items):
    """The shared Ray stays up once started, so its tests go last. Else the slowest first, so processes end together."""
    items.sort(key=lambda item: ("shared_ray" in item.fixturenames, "test_faults" not in item.nodeid))


def pytest_collection_finish():
    """Spare the garbage collector from walking all of torch again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _start_subprocesses_quickly(tmp_path_factory):
    """From a folder of its own: with tests/ on their path, a module that a job failed to ship would still be found."""
    folder = tmp_path_factory.mktemp("startup")
    shutil.copy(Path(__file__).with_name("sitecustomize.py"), folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        patch.setenv("SHIFTSWEEP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def undrawn_figures(monkeypatch):
    """For a test that is not about the report's look. Its figures are built, but not rendered, which takes seconds."""
    from PIL import Image

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)
    monkeypatch.setattr("shiftsweep.results.report.plots.tiles.snapshot", lambda figure: Image.new("RGBA", (2, 2)))


@pytest.fixture
def changed_defaults(monkeypatch):
    """As a later release might have them: some of every kind."""
    from shiftsweep.core import MLP, ColoredDigits, Penalized
    from shiftsweep.core.ridge.settings import RidgeSettings
    from shiftsweep.core.settings import TrainSettings
    from shiftsweep.core.sparsity.mask_settings import MaskSettings
    from shiftsweep.core.training import schedules

    changes = {
        TrainSettings: {"l2": 0.02, "input_dropout": 0.1},
        MaskSettings: {"temperature": 0.7},
        Penalized: {"penalty_weight": 50.0},
        MLP: {"depth": 1},
        ColoredDigits: {"label_noise": 0.1},
        RidgeSettings: {"step_size": 0.3},
    }
    for kind, values in changes.items():
        for name, value in values.items():
            monkeypatch.setattr(kind.__dataclass_fields__[name], "default", value)
    usual = schedules.SCHEDULES["early_freeze"] | {"mask_lr": 0.1, "batch_size": 8}
    monkeypatch.setitem(schedules.SCHEDULES, "early_freeze", usual)
    monkeypatch.setitem(schedules._RAMPS, "early_freeze", [0.1, 0.5])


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

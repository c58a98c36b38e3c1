"""Which edits to a user's code make new trials."""

import shutil
from pathlib import Path

import pytest
from harness import TESTS, tiny, train_here

import shiftsweep
from shiftsweep.search_spaces.source import open_spec

FILES = {
    "net.py": '''"""A model."""
from torch import nn
import layers
from parts import head

def build(shape, outputs):
    """Two layers."""
    from parts.late import WIDTH
    return nn.Sequential(nn.Flatten(), nn.Linear(128, WIDTH), layers.Activation(), head.last(WIDTH, outputs))
''',
    "layers.py": "from torch import nn\nimport net\nActivation = nn.Sigmoid  # smooth\n",
    "parts/__init__.py": "VERSION = 1\n",
    "parts/head.py": "from torch import nn\nfrom .bias import BIAS\ndef last(a, b): return nn.Linear(a, b, BIAS)\n",
    "parts/bias.py": "BIAS = True\n",
    "parts/late.py": "WIDTH = 4\n",
    "unrelated.py": "X = 1\n",
}
SPEC = tiny(model="net:build", methods=["erm"], seeds=1)


@pytest.fixture(autouse=True)
def _users_files():
    Path("parts").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_bytes(text.replace(old, new).encode())


@pytest.mark.parametrize(
    "change",
    [
        ("layers.py", "Sigmoid", "Softplus"),
        ("parts/bias.py", "True", "False"),
        ("parts/late.py", "4", "5"),
        ("net.py", "layers.Activation()", "nn.ReLU()"),
    ],
)
def test_an_edit_to_any_imported_module_trains_the_new_code(change):
    before, _ = train_here(SPEC, "run")
    scores = list(before.metrics.value)
    edit(*change)
    after, trained = train_here(SPEC, "run")
    assert len(trained) == 1
    assert list(after.metrics.query("trial_id == @trained[0].trial_id").value) != scores


@pytest.mark.parametrize(
    "change",
    [
        ("layers.py", "smooth", "it saturates"),
        ("net.py", "Two layers.", "A hidden layer\n    and a head."),
        ("net.py", '"""A model."""', ""),
        ("net.py", "\n", "\r\n"),
        ("net.py", "nn.Flatten(), ", "\n        nn.Flatten( ),\n"),
        ("unrelated.py", "1", "2"),
    ],
)
def test_comments_docstrings_layout_and_other_files_train_nothing(change):
    before = list(shiftsweep.dry_run(SPEC).trial_id)
    edit(*change)
    assert list(shiftsweep.dry_run(SPEC).trial_id) == before


def test_a_second_project_in_one_process_runs_its_own_modules(monkeypatch, tmp_path_factory):
    before = list(shiftsweep.dry_run(SPEC).trial_id)
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("moved") / "project"))
    assert list(shiftsweep.dry_run(SPEC).trial_id) == before
    edit("parts/bias.py", "True", "False")
    assert list(shiftsweep.dry_run(SPEC).trial_id) != before


def test_a_folder_that_hashed_one_file_resumes_and_then_follows_its_imports():
    def resume():
        return train_here(open_spec("run", trust_code=True), "run")

    shutil.copytree(TESTS / "fixtures/format-1/user-code", "run")
    assert "ignored its imports (stored_layers)" in shiftsweep.dry_run("run", trust_code=True).attrs["warnings"][0]
    assert resume()[1] == []
    edit("run/stored_parts.py", "import stored_layers", "import stored_layers  # Mine.")
    assert resume()[1] == []
    edit("run/stored_layers.py", "Tanh", "ReLU")
    assert len(resume()[1]) == 2
    edit("run/stored_layers.py", "ReLU", "Tanh")
    assert resume()[1] == []

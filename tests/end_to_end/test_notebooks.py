"""Objects from a notebook's cells, on real Ray."""

import subprocess
import sys
from pathlib import Path
from types import ModuleType

import nbclient
import nbformat
import pandas as pd
import pytest
import ray
from harness import TESTS, sorted_rows, train_here

import shiftsweep

CELLS = """
import functools
from dataclasses import dataclass
import torch
from shiftsweep.core import Algorithm
from shiftsweep.core.ridge import Problem
from cell_helpers import shift

SCALE = 1.0

@functools.cache
def powers():
    return torch.tensor([2.0, 2.0])

@dataclass(frozen=True)
class Scaled(Algorithm):
    def loss(self, step):
        return SCALE * step.risks.mean() + shift() * (step.risks ** powers()).sum()

class Saddle(Problem):
    def initial(self):
        return torch.zeros(2)

    def loss(self, theta):
        return SCALE * (theta ** powers() - shift()).square().sum()
"""


def test_the_example_notebook_sweeps_its_own_cells():
    notebook = nbformat.read(TESTS.parent / "examples" / "notebook.ipynb", as_version=4)
    sweep = next(cell for cell in notebook.cells if "shiftsweep.run(" in cell.source)
    # Only to save time: one worker, and a report.html without figures.
    sweep.source = sweep.source.replace('"seeds": 3', '"seeds": 2, "resources": {"max_concurrent": 1}')
    sweep.source = f"shiftsweep.Run.plots = lambda *_: []\n{sweep.source}"
    nbclient.NotebookClient(notebook, timeout=400).execute()

    *said, bar, shown = sweep.outputs
    assert {output.name for output in said} == {"stdout"}
    assert "".join(output.text for output in said).splitlines() == [
        "sweep: 8 trials to run in runs/notebook",
        "To watch it: shiftsweep ui runs/notebook",
    ]
    assert bar.data == {"text/plain": ""}
    assert ">RiskGap</div></th>" in shown.data["text/html"]
    assert "image/png" in notebook.cells[-1].outputs[0].data
    run = shiftsweep.load("runs/notebook")
    assert list(run.trials.status) == ["done"] * 8
    scores = run.summary.query("rule == 'worst_env' and metric == 'test_accuracy'").groupby("method")["mean"].max()
    assert scores["RiskGap"] > scores["erm"] + 0.1


@pytest.mark.long
@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
@pytest.mark.parametrize("kind", ["trials", "rides"])
def test_workers_that_outlive_an_edit_run_the_new_code(kind, monkeypatch):
    Path("lab").mkdir()
    monkeypatch.syspath_prepend(Path("lab").absolute())
    monkeypatch.delitem(sys.modules, "cell_helpers", raising=False)
    Path("lab/cell_helpers.py").write_text("def shift():\n    return 1.0\n")
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    exec(CELLS, vars(main))
    specs = {
        "trials": {
            "data": {"name": "colored_digits", "train_size": 100},
            "methods": [main.Scaled],
            "train": {"steps": 5},
            "resources": {"max_concurrent": 2, "trials_per_worker": 2},
        },
        "rides": {"problem": main.Saddle(), "methods": ["ridge_rider"], "ridge": {"rides": 2}},
    }
    spec, results = specs[kind] | {"seeds": 2}, []
    edits = [
        lambda: None,
        lambda: exec("SCALE = 3.0", vars(main)),
        lambda: Path("lab/cell_helpers.py").write_text("def shift():\n    return 2.25\n"),
    ]
    for edit in edits:
        edit()
        run = shiftsweep.run(spec, "run", quiet=True)
        assert run.ok
        alone, _ = train_here(spec, "alone")
        pd.testing.assert_frame_equal(sorted_rows(run.metrics), sorted_rows(alone.metrics), check_exact=True)
        results.append(len(run.contents.records))
    assert results == [2, 4, 6]


@pytest.mark.long
@pytest.mark.usefixtures("shared_ray")
def test_a_script_sends_its_objects_to_a_cluster_by_address():
    Path("cell_helpers.py").write_text("def shift():\n    return 1.0\n")
    program = """
import sys, shiftsweep
rows = torch.randn(3, 60, 2, generator=torch.Generator().manual_seed(100))
sets = {name: torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long()) for name, x in zip("abc", rows)}
short = {"seeds": 1, "train.steps": 5, "groups": None, "resources.max_concurrent": 1}
shiftsweep.Run.plots = lambda *_: []
options = {"model": torch.nn.Linear(2, 1), "methods": [Scaled], "overrides": short, "address": sys.argv[1]}
shiftsweep.compare(sets, test_env="c", out="run", **options)
"""
    Path("program.py").write_text(CELLS + program)
    subprocess.run([sys.executable, "program.py", ray.get_runtime_context().gcs_address], check=True, timeout=500)
    assert list(shiftsweep.load("run").trials.status) == ["done"]

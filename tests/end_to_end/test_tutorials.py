"""Each tutorial's code blocks, straight from its page. tests/cluster has the part that needs a cluster."""

from pathlib import Path

import manual
import pytest

import shiftsweep

MADE = {
    "table-to-model": ["runs/compare-ill/report.html", "predictions.csv", "trees.csv"],
    "sweep-to-cluster": ["runs/width/report.html", "runs/search/best"],
    "own-method": ["runs/paper/manifest.yaml", "table.tex", "figures"],
}


def follow(name, run_line):
    text = manual.tutorial(name).partition(manual.CLUSTER_PART)[0]
    printed = manual.follow(text, run_line)
    assert [path for path in MADE[name] if not Path(path).exists()] == []
    assert all(shiftsweep.load(folder).ok for folder in Path("runs").iterdir())
    return text, printed


@pytest.mark.usefixtures("undrawn_figures")
@pytest.mark.parametrize("name", MADE)
def test_it_runs_with_less_training(name):
    assert len(manual.tutorial(name).split()) <= 750
    follow(name, manual.shortened)


@pytest.mark.long
@pytest.mark.parametrize("name", MADE)
def test_it_runs_as_written_and_prints_what_it_quotes(name):
    assert manual.misquoted(*follow(name, manual.in_a_shell)) == []

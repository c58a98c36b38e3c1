"""The examples' own specs, made short. tests/core/test_contract.py checks their classes."""

import ast
import shutil
from pathlib import Path

import pandas as pd
import pytest
from harness import SHORT_EXAMPLE, TESTS, sorted_rows, train_here

import shiftsweep
import shiftsweep.core

EXAMPLES = sorted(TESTS.parent.glob("examples/*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_its_spec_trains(example):
    spec = Path(shutil.copytree(example.parent, "copy"), f"{example.stem}.yaml")
    run, _ = train_here(spec, "run", SHORT_EXAMPLE)
    assert set(run.trials.status) <= {"done", "pruned"}
    assert example.stem in set(run.table().method)


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
@pytest.mark.long
def test_it_gives_the_same_numbers_on_ray():
    """tests/cluster runs the methods of the other examples on Ray."""
    spec = Path(shutil.copytree(TESTS.parent / "examples", "copy"), "dann.yaml")
    run = shiftsweep.run(spec, "run", overrides=SHORT_EXAMPLE, quiet=True)
    assert "dann" in set(run.table().method)
    alone, _ = train_here(spec, "alone", SHORT_EXAMPLE)
    pd.testing.assert_frame_equal(sorted_rows(run.metrics), sorted_rows(alone.metrics), check_exact=True)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_it_uses_only_the_public_interface(example):
    nodes = list(ast.walk(ast.parse(example.read_text())))
    (ours,) = (node for node in nodes if isinstance(node, ast.ImportFrom) and "shiftsweep" in node.module)
    assert ours.module == "shiftsweep.core"
    assert {name.name for name in ours.names} <= set(shiftsweep.core.__all__)
    assert [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.attr.startswith("_")] == []

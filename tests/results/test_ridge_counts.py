import pytest
from harness import TESTS, ride_here

import shiftsweep
from shiftsweep.core.ridge import ridge_search
from shiftsweep.core.ridge.problems.binary_tree import BinaryTree, _TreeProblem

OLD = TESTS / "fixtures/tree-c22bc44"
TREE = {"problem": {"name": "binary_tree", "depth": 4}, "seeds": [100], "rule": "most_solutions"}


@pytest.mark.parametrize("is_old", [False, True])
def test_five_runs_to_one_leaf_are_one_solution(is_old):
    spec = TREE | {"ridge": {"rides": 5}, "methods": ["gradient_descent"]}
    run = shiftsweep.load(OLD) if is_old else ride_here(spec)
    assert list(run.ridges.solution) == ["leaf 0"] * 5
    counts = run.summary[run.summary.metric.str.startswith("distinct")]
    assert (list(counts["mean"]), run.detail_tables(run.rules[0])) == ([1], [])
    assert next(iter(run.figures())) == "Solutions found against budget"


def test_solutions_of_one_name_predict_alike(monkeypatch):
    monkeypatch.setattr(_TreeProblem, "predictions", lambda self, theta: (theta > 0).long())
    found = ridge_search(BinaryTree(depth=4).build(100), "gradient_descent", seed=100, rides=5)
    assert len({tuple(ride.tensors["predictions"].tolist()) for ride in found.rides}) > 1
    assert list(found.predicts_as.values()) == ["run0"] * 5


@pytest.mark.parametrize(("steps", "is_empty"), [(1, True), (400, False)])
def test_a_comparison_at_equal_cost_that_holds_no_ride_says_so(steps, is_empty):
    methods = {"ridge_rider": {"rides": 1}, "random_restarts": {"rides": 1 if is_empty else 3, "finish_steps": steps}}
    run = ride_here({"problem": "surface", "methods": methods, "seeds": [100]})
    tree = run.table().iloc[0]
    assert tree["distinct at equal cost"] == ("0.0" if is_empty else "1.0")
    assert ("in 1 of 1 seeds the count at equal cost holds no ride" in tree["note"]) == is_empty

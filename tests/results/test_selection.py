import numpy as np
import pytest
from harness import tiny, train_here
from hypothesis import given
from hypothesis import strategies as st

from shiftsweep.core import make_recipe
from shiftsweep.results.analysis.search.objective import Outcome, pareto_front
from shiftsweep.results.analysis.selection import RULES, select_by_folds
from shiftsweep.results.store.config import ComponentConfig, TrainingConfig
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.records import Proposal, TrialPlan, TrialRecord


def select_step(rule, curves, first_step=0):
    return RULES[rule].select(curves, first_step)


def curves(metric="accuracy", **columns):
    keys = tuple((*name.split("__"), metric) for name in columns)
    values = np.array(list(columns.values()), dtype=float).T
    return Curves([10 * (row + 1) for row in range(len(values))], keys, values)


EXAMPLE = curves(
    train__a=[0.55, 0.9, 0.7, 0.7, 0.7],
    val__a=[0.5, 0.9, 0.7, 0.6, 0.7],
    val__b=[0.5, 0.8, 0.65, 0.6, 0.6],
    shifted_val__s=[0.5, 0.1, 0.68, 0.75, 0.55],
    test__reversed=[0.99, 0.1, 0.66, 0.8, 0.5],
    test__aligned=[0.2, 0.9, 0.7, 0.4, 0.8],
)


@pytest.mark.parametrize(
    ("rule", "row", "objective_value"),
    [("worst_env", 2, 0.65), ("train_domain", 1, 0.85), ("last", 4, 0.55), ("test_peek", 3, 0.8)],
)
def test_each_rule_picks_its_own_step(rule, row, objective_value):
    selected = select_step(rule, EXAMPLE)
    assert (selected.row, selected.objective_value) == (row, pytest.approx(objective_value))


@pytest.mark.parametrize("rule", ["worst_env", "train_domain", "last"])
def test_honest_rules_need_no_test_split(rule):
    assert select_step(rule, EXAMPLE.without_test()) == select_step(rule, EXAMPLE)


def test_peeking_falls_back_to_the_last_step_if_training_never_passes_60_percent():
    selected = select_step("test_peek", curves(train__a=[0.5, 0.6], test__t=[0.9, 0.4]))
    assert (selected.row, selected.fell_back) == (1, True)


def test_peeking_takes_the_mean_of_a_users_test_environments_in_any_order():
    scores = {"test__north": [0.9, 0.7, 0.1], "test__south": [0.1, 0.7, 0.9]}
    for columns in (scores, dict(reversed(scores.items()))):
        selected = select_step("test_peek", curves(train__a=[0.7] * 3, **columns))
        assert (selected.row, selected.objective_value) == (1, 0.7)


def test_a_lower_error_is_better():
    assert select_step("worst_env", curves("rmse", val__a=[1, 3, 2], val__b=[4, 1, 2.5])).row == 2


@pytest.mark.parametrize(("select_from", "row", "objective_value"), [(0, 1, 0.6), (30, 2, 0.5)])
def test_leave_one_out_scores_each_fold_on_its_held_out_environment(select_from, row, objective_value):
    def fold(name, **columns):
        config = TrainingConfig(method=ComponentConfig("irm"), data=None, train={"select_from": select_from})
        return TrialRecord(TrialPlan(config, 0, "irm", name), "done", curves(**columns))

    folds = [fold("a", val__a=[0.5, 0.7, 0.5], val__b=[1, 0, 0]), fold("b", val__a=[1, 0, 0], val__b=[0.6, 0.5, 0.5])]
    selected = select_by_folds("leave_one_out", folds)
    assert (selected.row, selected.objective_value) == (row, pytest.approx(objective_value))


@pytest.mark.parametrize(
    ("method", "settings", "select_from"),
    [
        ("erm", {}, 0),
        ("xrm", {}, 0),
        ("erm", {"head_steps": 100}, 0),
        ("erm", {"head_steps": 20}, 60),
        ("irm", {"warmup_steps": 40}, 70),
        ("irm", {"warmup_steps": 0}, 50),
        ("irm", {"warmup_steps": 500}, 100),
        ("irm", {"warmup_steps": 40, "eval_from": "last_change"}, 70),
        ("irm", {"warmup_steps": 40, "select_from": 0}, 0),
        ("irm", {"warmup_steps": 40, "select_from": 0.9}, 90),
        ("irm", {"warmup_steps": 40, "select_from": 500}, 100),
        ("sparse_irm", {"warmup_steps": 20, "ramp_end": 50, "freeze_step": 60}, 80),
        ("mrm", {"warmup_steps": 10, "prune_steps": 20}, 85),
        ("jtt", {"jtt_steps": 10}, 55),
        ("eqrm", {"eqrm_burn_in": 50}, 75),
        ("diwa", {"head_steps": 20, "diwa_runs": 4}, 90),
        ("swad", {}, 100),
    ],
)
def test_selection_starts_half_way_from_the_last_change_to_the_end(method, settings, select_from):
    assert make_recipe(method, steps=100, **settings).train.select_from == select_from


def test_no_rule_picks_a_step_before_the_penalty_has_acted_and_the_curves_still_show_them():
    methods = {"irm": {}, "any_step": {"method": "irm", "select_from": 0}}
    run, _ = train_here(tiny(methods=methods, seeds=1), "run")
    picked = run.summary.query("metric == 'selected_step'").set_index(["method", "rule"])["mean"]
    assert picked["any_step", "train_domain"] < 16 <= picked["irm"].min()
    assert all(record.curves.steps == list(range(3, 25, 3)) for record in run.contents.records.values())


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 6)), max_size=12))
def test_the_pareto_front_is_what_nothing_dominates(points):
    outcomes = [Outcome(Proposal(n, {}, None, []), "done", *point) for n, point in enumerate(points)]
    expected = {p for p in points if not any(q != p and q[0] >= p[0] and q[1] <= p[1] for q in points)}
    assert sorted((o.objective_value, o.kept_weights) for o in pareto_front(outcomes)) == sorted(expected)

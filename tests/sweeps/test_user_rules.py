"""A user's selection rules and metrics."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from harness import EASY, SEARCH, TESTS, command, tiny, train_here

import shiftsweep

RULE = "user_methods:lowest_loss"


def selected_steps(run, rule):
    return list(run.summary.query("rule == @rule and metric == 'selected_step'")["mean"])


def test_a_rule_picks_its_best_step_and_trains_nothing_new():
    train_here(tiny(seeds=1), "run", {"train.select_from": 0})
    run, trained = train_here(tiny(seeds=1, rule=RULE), "run", {"train.select_from": 0})
    worst = run.metrics.query("split == 'val' and metric == 'loss'").groupby(["trial_id", "step"]).value.max()
    by_hand = [worst[trial].idxmin() for trial in run.trials.sort_values("method").trial_id]
    assert (selected_steps(run, RULE), trained) == (by_hand, [])
    assert by_hand != selected_steps(run, "worst_env")


def test_a_search_proposes_and_prunes_by_a_users_rule_as_by_the_same_built_in():
    spec = tiny(data=EASY, methods=["sparse_irm"], search=SEARCH | {"trials": 14, "prune_after": 0.01}, seeds=1)
    ours, users = (
        train_here(spec, f"run{index}", {"rule": rule})[0].proposals.drop(columns=["study_id", "rule", "proposal"])
        for index, rule in enumerate(["worst_env", "user_methods:same_as_worst_env"])
    )
    assert "pruned" in set(ours.status)
    pd.testing.assert_frame_equal(ours, users)


def test_a_report_needs_none_of_the_rules_code():
    shutil.copy(TESTS / "user_methods.py", "gone.py")
    tables = [train_here(tiny(seeds=[n], rule="gone:lowest_loss"), f"run{n}", outputs=True)[0].table() for n in (0, 1)]
    Path("gone.py").write_text("raise SystemExit('a report ran my code')")
    del sys.modules["gone"]
    for from_tables in (False, True):
        pd.testing.assert_frame_equal(shiftsweep.load("run0", from_tables=from_tables).table(), tables[0])
    assert "gone:lowest_loss" in command("report", "run0").stdout
    assert set(shiftsweep.load("run0", "run1").summary.query("rule == 'gone:lowest_loss'").n_seeds) == {2}


def test_an_edited_rule_picks_anew():
    picked = []
    for sign in ("+", "- "):
        Path("my_rule.py").write_text(f"def pick(curves):\n    return [{sign}step for step in curves.steps]\n")
        run, _ = train_here(tiny(methods=["erm", "irm"], seeds=1, rule="my_rule:pick"), "run")
        picked += selected_steps(run, "my_rule:pick")
    assert picked == [24, 24, 3, 18]  # IRM's steps count from 16 on.


@pytest.mark.parametrize(
    ("rule", "cause"), [("wants_the_test", "wants_the_test in .* failed"), ("one_number", "each of the 8 evaluations")]
)
def test_a_faulty_rule_stops_the_sweep_and_loses_no_trial(rule, cause):
    with pytest.raises(shiftsweep.SweepError, match=cause):
        train_here(tiny(seeds=1, rule=f"user_methods:{rule}"), "run")
    assert len(train_here(tiny(seeds=1), "run")[1]) == 1


def test_a_metric_is_measured_everywhere_reported_and_selected_on():
    metrics = ["auroc", "user_methods:error_rate"]
    run, _ = train_here(tiny(metrics=metrics, rule="user_methods:lowest_error"), "run", outputs=True)
    values = run.metrics.pivot_table("value", ["trial_id", "step", "split", "env"], "metric").dropna(subset="accuracy")
    assert list(values.error_rate) == pytest.approx(list(1 - values.accuracy), abs=1e-6)
    means = run.summary.query("rule == 'last'").pivot_table("mean", "method", "metric")
    assert list(means.worst_env_error_rate) == pytest.approx(list(1 - means.worst_env_accuracy), abs=1e-6)
    assert (means.worst_env_auroc <= means.test_auroc).all()
    assert selected_steps(run, "user_methods:lowest_error") == selected_steps(run, "worst_env")
    assert "error rate" in shiftsweep.report(run).replace("_", " ")


def test_a_ridge_search_refuses_a_users_rule():
    with pytest.raises(shiftsweep.InputError, match="use best_validation or most_solutions"):
        shiftsweep.dry_run({"problem": "surface", "rule": RULE})

"""The metric that a comparison selects by, and its headline, on a table with a rare class."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import compare_here

from shiftsweep.errors import InputError
from shiftsweep.results.report.terminal_views import list_trials
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.plan.planning import plan_sweep

PLAIN = {"env": "site", "test_env": "c", "methods": ["majority", "linear"]}


def write_table(offset=4.0, healthy_site=None):
    random = np.random.default_rng(0)
    x, sites = random.normal(size=(1200, 2)), np.repeat(list("abc"), 400)
    ill = (2 * x[:, 0] + random.logistic(size=1200) > offset) & (sites != healthy_site)
    pd.DataFrame({"x": x[:, 0], "z": x[:, 1], "site": sites, "ill": ill.astype(int)}).to_csv("rows.csv", index=False)
    return "rows.csv"


def planned(table, target="ill", **options):
    source, _ = plan_comparison(table, target, env="site", overrides={"methods": ["linear"]}, **options)
    return plan_sweep(source, Path()).plan.cells[0]


def test_a_rare_class_is_chosen_for_by_log_loss_and_compared_by_auroc_where_a_site_has_one():
    run = compare_here(write_table(healthy_site="a"), "ill", env="site", methods=["majority", "linear", "erm"], seeds=2)
    scores = run.site_scores(None)
    assert (scores.metric, scores.score, scores.metrics[0]) == ("log_loss", "auroc", "auroc")
    assert scores.having("auroc") == ["b", "c"]
    assert "majority" not in scores.chosen.values()
    groups = {group.site: group for group in run.comparison(None).groups}
    assert groups.keys() == {"b", "c", "(mean)", "(worst)"}
    assert groups["(mean)"].beats("linear", "majority")
    trials = groups["c"].entries["linear"], next(r for r in run.cells if r.title == "linear, test_env c").done
    errors = [trial.curves.column("test", "c", "auroc_stderr")[0] for trial in trials[1]]
    assert trials[0].row_variance == pytest.approx(np.mean(np.square(errors)))
    assert (run.summary.query("metric == 'selection_score'")["mean"] > 0).all()
    assert "log loss" in list_trials(run, shows_test=True)
    assert not [case for case in run.diagnoses.itertuples() if case.kind == "collapsed"]


def test_a_users_metric_decides_the_search_and_the_ensemble_and_keeps_its_sign():
    Path("own_brier.py").write_text(
        "def brier(outputs, targets, task):\n"
        "    return (outputs[:, 0].sigmoid() - targets).square().mean()\n"
        "brier.higher_is_better = False\n"
    )
    search = {"trials": 2, "prune": False, "finalists": 0, "space": {"lr": {"choice": [1e-6, 0.03]}}}
    options = PLAIN | {"methods": ["majority", "erm"], "overrides": {"search": search}}
    run = compare_here(write_table(), "ill", metric="own_brier:brier", ensemble=True, **options)
    proposals = run.proposals.sort_values("value")
    assert (proposals.winner.tolist(), set(proposals.value_metric)) == ([True, False], {"brier"})
    assert 0 < proposals.value.min() < 0.1
    assert run.site_scores(None).score == "brier"
    briers = run.scores().query("metric == 'brier'").set_index("method")["mean"]
    assert briers["auto"] == briers["erm"] < briers["majority"] > briers["ensemble"]


def test_the_headline_suits_the_classes_unless_a_metric_is_given():
    assert planned(write_table(offset=1.7)).headline.name == "accuracy"
    default, given = planned(write_table()), planned("rows.csv", metric="LOG-LOSS")
    assert (default.headline.name, given.headline.name) == ("auroc", "log_loss")
    assert default.config.key == given.config.key != planned("rows.csv", metric="accuracy").config.key
    assert planned(write_table(healthy_site="a"), test_env="a", metric="auroc").headline.name == "accuracy"
    assert planned("rows.csv", "z").metric.name == "rmse"


@pytest.mark.parametrize(
    ("target", "metric", "cause"),
    [("ill", "mae", "does not suit"), ("z", "auroc", "use one of rmse, mae"), ("ill", "aurok", "auroc")],
)
def test_a_metric_that_does_not_suit_is_refused(target, metric, cause):
    with pytest.raises(InputError, match=f"metric.*{cause}"):
        planned(write_table(), target, metric=metric)

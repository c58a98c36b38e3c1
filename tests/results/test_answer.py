"""The answer: its range, its refusal, and that every view opens with it."""

import math
import shlex

import numpy as np
import pandas as pd
import pytest
from harness import command, compare_here, tiny
from scipy import stats
from scored import score_here
from sklearn.metrics import roc_auc_score

import shiftsweep
from shiftsweep.results.analysis.claims.expectation import HeldOutScores
from shiftsweep.results.analysis.site_scores import Series
from shiftsweep.results.report.page import render_page
from shiftsweep.results.report.plots.reliability import pool_bins
from shiftsweep.results.report.reporting import closing_report
from shiftsweep.results.store.attachments import EnvironmentSummary


def held_out(by_site, rate=0.5, rows=400, **moments):
    """`by_site` has each site's metrics."""
    series, sites = Series("model", {}), [f"s{index}" for index in range(len(by_site))]
    for site, metrics in zip(sites, by_site, strict=True):
        for metric, value in metrics.items():
            series.values[metric][site] = {0: value}
    shares = [] if moments else [("no", 1 - rate), ("yes", rate)]
    cards = {site: EnvironmentSummary(site, rows, 0, shares, **moments) for site in [*sites, "other"]}
    return HeldOutScores(series, None, cards, {site: ["other"] for site in sites}, is_held_out=True)


@pytest.mark.parametrize(("sites", "spread"), [(2, 0.03), (3, 0.0), (6, 0.03)])
def test_the_range_covers_nine_new_sites_in_ten(sites, spread):
    covered = []
    for *seen, new in np.random.default_rng(0).normal(0.7, math.hypot(spread, 0.02), (300, sites + 1)):
        found = held_out([{"accuracy": value, "score_stderr": 0.02} for value in seen]).expect("accuracy")
        assert 0 <= found.low <= found.expected <= found.high <= 1
        covered.append(found.low <= new <= found.high)
    assert 0.87 <= np.mean(covered) <= 0.995


def test_the_range_of_a_loss_is_the_prediction_interval_of_its_logarithm():
    values = np.array([8.0, 11, 30])
    found = held_out([{"rmse": value, "score_stderr": 0.1} for value in values], mean=0, deviation=40).expect("rmse")
    margin = stats.t.ppf(0.95, 2) * np.log(values).std(ddof=1) * math.sqrt(4 / 3)
    assert [found.low, found.high, found.constant] == pytest.approx([*values.mean() * np.exp([-margin, margin]), 40])


def test_a_model_that_ranks_well_is_kept_whatever_its_accuracy_and_noise_is_refused():
    assert held_out([{"accuracy": 0.97, "auroc": 0.85}], rate=0.03).beats_constant()
    assert held_out([{"accuracy": 0.4, "auroc": 0.75}] * 3, rate=0.9).beats_constant()
    random, labels, kept = np.random.default_rng(0), np.arange(400) < 40, []
    for _ in range(40):
        sites = [{"accuracy": 0.9, "auroc": roc_auc_score(labels, random.random(400))} for _ in range(2)]
        kept.append(held_out(sites, rate=0.1).beats_constant())
    assert np.mean(kept) < 0.1


@pytest.mark.parametrize(("slope", "share"), [(0, 0), (0.3, 1)])
def test_a_regression_is_kept_for_a_small_true_gain_and_not_for_a_lucky_one(slope, share):
    kept = []
    for inputs, noise in np.random.default_rng(0).normal(size=(100, 2, 1000)):
        targets = slope * inputs + noise
        rmse = math.sqrt(np.mean((targets - max(slope, 0.03) * inputs) ** 2))
        site = {"rmse": rmse, "score_stderr": rmse / math.sqrt(2000)}
        kept.append(held_out([site], mean=0, deviation=math.sqrt(np.mean(targets**2))).beats_constant())
    assert np.mean(kept) == pytest.approx(share, abs=0.05)


def sites_table(names="abc", rows=450):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=rows), "site": np.resize(list(names), rows)})
    return table.assign(ill=(table.x + random.normal(0, 0.7, rows) > 0.3).astype(int))


@pytest.mark.usefixtures("undrawn_figures")
def test_every_view_opens_with_the_answer_and_the_card_knows_the_constant():
    run = compare_here(sites_table(), "ill", env="site", methods=["majority", "linear"], out="my run")
    answer, export = run.answer(), f"shiftsweep export {shlex.quote(str(run.folder))} --out model.safetensors"
    assert str(answer).startswith("Use linear: ")
    assert "3 held-out sites are too few to be sure" in answer.outlook
    views = closing_report(run), command("status", "./my run").stdout, shiftsweep.report(run)
    for text in (*views, shiftsweep.report(run, format="markdown")):
        assert " ".join(text.split()).startswith(f"{answer} To export it: {export}")
    assert str(answer) in shiftsweep.report(run, format="ipynb")
    opening = f'<div id="finding"><p>{answer.choice}</p> <p>{answer.outlook}</p> <p>To export it:</p></div>'
    assert opening in render_page(run, ["train_domain"])
    assert not run.answer("majority").beats_constant
    assert "OPTIMISTIC" in str(run.answer(rule="test_peek"))

    alone = compare_here(sites_table(), "ill", env="site", methods=["linear"], out="my run").answer()
    assert alone.choice == "Use linear: no other method has a result."
    for metric, found in answer.expectations.items():
        assert alone.expectations[metric].constant == pytest.approx(found.constant, rel=0.05)

    rows, _, observed = pool_bins(run.site_scores(None).series[1], "a").T
    assert (rows.sum(), rows @ observed) == pytest.approx((150, sites_table().query("site == 'a'").ill.sum()), abs=0.05)
    assert [panel.get_title() for panel in run.figures()["Reliability of the probabilities"].axes] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("names", "options", "sentence"),
    [
        ("ab", {}, "one training site cannot tell which model carries over to a new one"),
        ("abc", {"test_env": "c"}, "One site cannot show how much sites differ"),
        ("abc", {"train_on_all": True}, "says nothing about a new one"),
    ],
)
def test_the_answer_says_what_the_sites_cannot_tell(names, options, sentence):
    assert sentence in compare_here(sites_table(names), "ill", env="site", methods=["linear"], **options).finding()


def test_noise_labels_get_no_command():
    table = sites_table().assign(ill=np.random.default_rng(1).integers(2, size=450))
    text = closing_report(compare_here(table, "ill", env="site", test_env="c", methods=["majority", "linear"]))
    assert (text.startswith("No model is "), "--out" in text, "use this" in text) == (True, False, False)


def test_the_finding_names_the_best_on_validation_and_not_the_best_on_the_test():
    scores = {"erm": [0.9, 0.2], "irm": [0.7, 0.6]}
    run, _ = score_here(tiny(methods=list(scores), seeds=1), score=lambda plan: scores[plan.label])
    assert (
        "chooses erm by validation. Its worst-environment test accuracy is 20.0%, which is 40.0 points behind irm."
        in run.finding()
    )

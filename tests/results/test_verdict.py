from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from shiftsweep.results.analysis.site_scores import Series, SiteScores
from shiftsweep.results.analysis.verdict import find_leads, state_verdict


def scores_of(methods, score="accuracy", row_noise=0.0):
    """`methods` has an array for each, by environment and seed."""
    found = [Series(name, name, {}) for name in methods]
    for series, values in zip(found, methods.values(), strict=True):
        for place, seeds in enumerate(values):
            series.values[score][f"site{place}"] = dict(enumerate(seeds))
            series.values["score_stderr"][f"site{place}"] = dict.fromkeys(range(len(seeds)), row_noise)
    return SiteScores("last", score, list(found[0].values[score]), found, is_held_out=True, is_optimistic=False)


def test_one_comparison_is_welchs_test():
    erm, irm = [0.70, 0.72, 0.69], [0.75, 0.80, 0.71, 0.78]
    (lead,) = find_leads(scores_of({"erm": [erm], "irm": [irm]}))
    expected = stats.ttest_ind(irm, erm, equal_var=False, alternative="greater").confidence_interval(0.95).low
    assert lead.size - lead.noise == pytest.approx(expected)


def test_equal_methods_rarely_give_a_winner():
    random = np.random.default_rng(0)
    runs = (scores_of({name: random.normal(0.7, 0.02, (4, 3)) for name in ("erm", "a", "b", "c")}) for _ in range(400))
    assert np.mean([state_verdict(run, False).startswith("ERM is beaten") for run in runs]) <= 0.05


@pytest.mark.parametrize(
    ("irm", "options", "start"),
    [
        ([0.80, 0.81], {}, "ERM is beaten by more than the noise: irm by 10.0 points of accuracy"),
        ([0.80, 0.81], {"row_noise": 0.05}, "No method beats ERM by more than the noise: the closest is irm"),
        ([0.80, 0.81], {"score": "rmse"}, "No method beats ERM by more than the noise: none is ahead"),
        ([0.60, 0.61], {"score": "rmse"}, "ERM is beaten by more than the noise: irm by 0.1 of RMSE"),
        ([0.99], {}, "No verdict"),
    ],
)
def test_the_sentence(irm, options, start):
    assert state_verdict(scores_of({"erm": [[0.70, 0.71]], "irm": [irm]}, **options), False).startswith(start)


@pytest.mark.parametrize(
    ("rule", "group_noise", "words"),
    [
        ("worst_group", 0.01, "beaten by more than the noise: balanced by 30.0 points of worst-group accuracy"),
        ("worst_group", 0.2, "the closest is balanced, ahead by 30.0 points of worst-group accuracy (noise 46.5)"),
        ("worst_group", None, "none is ahead"),  # As an earlier release stored it.
        ("train_domain", 0.01, "none is ahead"),
    ],
)
def test_the_worst_group_is_judged_under_its_rule_and_by_its_own_rows(rule, group_noise, words):
    scores = scores_of({"erm": [[0.90, 0.91]], "balanced": [[0.85, 0.86]]}, row_noise=0.005)
    for series, worst in zip(scores.series, (0.5, 0.8), strict=True):
        series.values["worst_group_accuracy"]["site0"] = {0: worst, 1: worst}
        if group_noise:
            series.values["worst_group_stderr"]["site0"] = {0: group_noise, 1: group_noise}
    assert words in state_verdict(replace(scores, rule=rule), False)

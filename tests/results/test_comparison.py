"""The one comparison, and the finding, the verdict and the table that word it."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from shiftsweep.results.analysis.claims.against import compare_against
from shiftsweep.results.analysis.claims.comparison import Comparison
from shiftsweep.results.analysis.claims.entries import Entry, Headline
from shiftsweep.results.analysis.claims.finding import state_finding
from shiftsweep.results.analysis.claims.paired import Difference, Variance
from shiftsweep.results.analysis.claims.verdict import judge_erm
from shiftsweep.results.analysis.site_scores import MEAN, WORST
from shiftsweep.results.report.tables.against import against_frame, against_table
from shiftsweep.results.store.curves import Score


def entries(scores, point=None, **fields):
    return [
        Entry(label, point or {}, dict(enumerate(values)), method=label, selection_score=0.5, **fields)
        for label, values in scores.items()
    ]


def compare(found, score="accuracy"):
    return Comparison.of("last", Headline.of("last", Score.built_in(score), is_own_data=True), found)


def verdicts(comparison, baseline="erm"):
    return [row.verdict for row in compare_against(baseline, comparison).contrasts]


def test_the_paired_test_is_that_of_scipy():
    first, second = np.random.default_rng(0).normal(size=(2, 7))
    found = Difference.of(dict(enumerate(first)), dict(enumerate([*second, 99])))
    expected = stats.ttest_rel(first, second)
    assert (found.p_value, *found.interval) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_the_test_rows_alone_give_a_z_test():
    assert Difference(0.05, 3, 0, row_variance=0.02**2).p_value == pytest.approx(2 * stats.norm.sf(2.5))


@pytest.mark.parametrize("variance", [1e-3, 0.1, 10])
def test_a_further_source_of_noise_never_makes_a_claim_easier(variance):
    plain = Difference(1, 3, 1)
    for noisier in (replace(plain, search_variance=Variance(variance, 20)), replace(plain, row_variance=variance)):
        assert (noisier.p_value > plain.p_value, noisier.interval[0] < plain.interval[0]) == (True, True)
        assert noisier.margin(noisier.p_value) == pytest.approx(1)


def test_the_seeds_that_would_decide_do_so_four_times_in_five():
    count = Difference(mean=0.5, seeds=3, seed_variance=1).seeds_to_decide(0.05)
    samples = np.random.default_rng(0).normal(0.5, 1, size=(4000, count))
    assert (stats.ttest_1samp(samples, 0, axis=1).pvalue < 0.05).mean() == pytest.approx(0.81, abs=0.02)


def test_two_methods_get_holms_correction_over_the_grid():
    random = np.random.default_rng(0)
    scores = [{"erm": random.normal(0, 1, 5), "irm": random.normal(lead, 1, 5)} for lead in (1, 2, 3)]
    found = compare([entry for width, pair in enumerate(scores) for entry in entries(pair, {"width": width})])
    rows = against_frame(compare_against("erm", found), ["width"]).dropna(subset="p").sort_values("p")
    assert list(rows.p) == pytest.approx(sorted(stats.ttest_rel(*pair.values()).pvalue for pair in scores))
    assert list(rows.p_holm) == pytest.approx(list(np.maximum.accumulate(rows.p * [3, 2, 1]).clip(upper=1)))


def test_a_method_that_another_beats_is_not_bold_though_the_best_is_too_noisy_to_beat_it():
    found = compare(entries({"erm": [0.2, 0.21, 0.2], "irm": [0.5, 0.52, 0.51], "wild": [0.1, 0.9, 0.8]}))
    assert verdicts(found)[1] == "better"
    assert found.groups[0].unbeaten() == ["wild", "irm"]


def test_three_seeds_show_a_large_lead_among_many_methods():
    random = np.random.default_rng(0)
    spreads = {"erm": 0.03, "rex": 0.004} | dict.fromkeys("abcdef", 0.005)
    means = dict.fromkeys(spreads, 0.53) | {"rex": 0.73}

    def names_rex():
        scores = {label: random.normal(means[label], spread, 3) for label, spread in spreads.items()}
        return verdicts(compare(entries(scores)))[1] == "better"

    assert np.mean([names_rex() for _ in range(60)]) > 0.85


def test_what_cannot_be_tested_says_why():
    scores = {"erm": [5, 6, 7], "low": [1, 2.1, 3], "fixed": [4, 5, 6], "one": [0], "fewer": [5.2, 6.3]}
    assert verdicts(compare(entries(scores), "rmse"))[1:] == [
        "better",
        "open: the same gap on every seed",
        "open: needs two seeds in common",
        "open: needs the same seeds",
    ]
    pair = {"erm": [0.5, 0.6], "irm": [0.7, 0.81]}
    assert verdicts(compare(entries(pair, is_searching=True)))[1] == "open: a search has not ended"
    assert verdicts(compare(entries(pair, search_variance=Variance(math.nan, 1))))[1] == "open: needs search.repeats"
    assert verdicts(compare(entries(pair, search_variance=Variance(1, 3))))[1] == "open: needs search.repeats"
    assert verdicts(compare(entries(pair, row_variance=1)))[1] == "open: needs more test rows"
    assert "was not measured" in judge_erm(compare(entries(pair, row_variance=math.nan)))


def test_a_method_without_an_axis_meets_the_others_at_each_of_its_values():
    found = entries({"linear": [0.9, 0.91, 0.9]}, {"width": None})
    for width in (4, 8):
        found += entries({"erm": [0.1 * width, 0.1 * width, 0.1 * width]}, {"width": width})
    rows = against_frame(compare_against("erm", compare(found)), ["width"]).query("method == 'linear'")
    assert list(rows.difference) == pytest.approx([0.5033, 0.1033], abs=1e-3)


@pytest.mark.parametrize(
    ("irm", "score", "row_error", "start"),
    [
        ([0.80, 0.811, 0.8], "accuracy", 0, "ERM is beaten by more than the noise: irm by 10.0 points of accuracy"),
        (
            [0.80, 0.811, 0.8],
            "accuracy",
            0.05,
            "No method beats ERM by more than the noise: the largest lead is 10",
        ),
        ([0.80, 0.811, 0.8], "rmse", 0, "No method beats ERM by more than the noise: none is ahead"),
        ([0.60, 0.611, 0.6], "rmse", 0, "ERM is beaten by more than the noise: irm by 0.0997 of RMSE"),
        ([0.99], "accuracy", 0.01, "No verdict: the noise is unknown (needs two seeds in common)."),
    ],
)
def test_the_verdict(irm, score, row_error, start):
    found = entries({"erm": [0.70, 0.71, 0.70], "irm": irm}, row_variance=row_error**2)
    assert judge_erm(compare(found, score)).startswith(start)


@st.composite
def comparisons(draw):
    """Leads near the threshold of a claim, where outputs that had tests of their own would disagree."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    labels = ["erm", "irm", "rex", "mrm", "oracle"][: draw(st.integers(2, 5))]
    seeds, row_error = draw(st.integers(1, 6)), draw(st.sampled_from([0, 0.003, 0.02]))
    found = []
    for site in draw(st.sampled_from([[None], [MEAN, WORST], ["a", "b", MEAN, WORST]])):
        for label in labels:
            spread, count = random.choice([0, 0.002, 0.01, 0.04]), seeds - random.choice([0, 1], p=[0.9, 0.1])
            scores = random.normal(random.normal(0.6, 0.05), spread, count)
            searches = Variance(random.choice([0, 0.01]) ** 2, 3)
            found += entries({label: scores}, site=site, row_variance=row_error**2, search_variance=searches)
    return compare(found, draw(st.sampled_from(["accuracy", "rmse"]))), labels


@settings(max_examples=150, deadline=None, derandomize=True)
@given(comparisons())
def test_no_two_outputs_contradict_each_other(case):
    comparison, labels = case
    better, worse, bold = set(), set(), []
    for baseline in labels:
        against = compare_against(baseline, comparison)
        rows = [(row.entry.site, row.entry.label, row) for row in against.contrasts]
        better |= {(site, label, baseline) for site, label, row in rows if row.verdict == "better"}
        worse |= {(site, baseline, label) for site, label, row in rows if row.verdict == "worse"}
        bold.append({rows[index][:2] for index, _ in against_table(against, [], []).bold})
        for _, _, row in rows:
            if row.test and not row.test.obstacle:
                low, high = row.test.difference.interval
                is_decided = row.verdict in ("better", "worse")
                assert is_decided == (row.test.p_holm <= 0.05) == (abs(row.test.difference.mean) > row.test.noise)
                assert not (is_decided and low <= 0 <= high)
    assert better == worse
    assert all(found == bold[0] for found in bold)

    wins = {(site, first, second) for site, first, second in better if "oracle" not in (first, second)}
    scored = {(group.site, entry.label) for group in comparison.groups for entry in group.ranking()}
    assert bold[0] == scored - {(site, loser) for site, _, loser in wins}

    verdict = judge_erm(comparison)
    over_erm = {(site, winner) for site, winner, loser in wins if loser == "erm"}
    assert set(re.findall(r"(\w+) by [\d.]", verdict)) == {m for s, m in over_erm if s not in ("a", "b")}
    assert verdict.startswith("No method beats ERM by") <= (not over_erm)

    site = None if comparison.groups[0].site is None else MEAN
    finding = state_finding(comparison, labels[1], {}, "validation")
    assert f"chooses {labels[1]}" in finding
    if named := re.search(r"(ahead of|behind) (\w+)[.,]", finding):
        pair = (labels[1], named[2])[:: 1 if named[1] == "ahead of" else -1]
        assert ("beyond the noise" in finding) == ((site, *pair) in wins)
    if listed := re.search(r"methods, (only|all but) (.*?) (is|are) beaten", finding):
        meant = bold[0] if listed[1] == "all but" else scored - bold[0]
        assert set(re.split(", | and ", listed[2])) == {label for place, label in meant if place == site}
    assert ("beats another" in finding) <= all(place != site for place, _, _ in wins)

"""Many sites are held out in folds."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy
from harness import compare_here, train_here
from hypothesis import given, settings, strategies
from many_sites import sites_table

import shiftsweep
from shiftsweep.errors import InputError
from shiftsweep.results.analysis.auto import _gather_folds
from shiftsweep.results.analysis.claims.entries import Entry, _mean
from shiftsweep.results.analysis.claims.expectation import _one_more
from shiftsweep.results.analysis.claims.paired import Variance
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.splitting import deal_into_folds, fold_names
from shiftsweep.sweeps.data.suspects.repeats import warn_of_repeats
from shiftsweep.sweeps.data.table import Table
from shiftsweep.sweeps.worker.building import build_splits
from shiftsweep.sweeps.worker.node_cache import cached_splits

SITES = [f"site {number:03}" for number in range(22)]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("sites") / "sites.csv"
    sites_table(len(SITES), 700, 100).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def run(table):
    """Its folds have 5 or 6 sites."""
    options = {"methods": ["majority", "linear"], "seeds": 2, "nested": True}
    return compare_here(table, "ill", env="site", test_env="4 folds", out=table.parent / "run", **options)


def sites_of_sizes(sizes):
    return Column("site", "category", np.repeat(np.arange(len(sizes)), sizes), levels=[*map(str, range(len(sizes)))])


@settings(max_examples=40)
@given(strategies.lists(strategies.integers(3, 400), min_size=10, max_size=60), strategies.integers(2, 10))
def test_folds_have_each_site_once_and_are_balanced(sizes, count):
    folds = deal_into_folds(sites_of_sizes(sizes), count).values()
    assert sorted(int(site) for fold in folds for site in fold) == [*range(len(sizes))]
    assert np.ptp([*map(len, folds)]) <= 1
    assert np.ptp([sum(sizes[int(site)] for site in fold) for fold in folds]) <= max(sizes)


def test_the_folds_never_change_as_stored_trials_know_them_by_name():
    found = deal_into_folds(sites_of_sizes([5, 9, 5, 30, 7, 5, 12]), 3)
    assert found == {"fold 1 of 3": ["2", "3"], "fold 2 of 3": ["0", "6"], "fold 3 of 3": ["1", "4", "5"]}


def test_folds_begin_at_twenty_sites(tmp_path):
    for count, expected in ((19, SITES[:19]), (20, fold_names(10))):
        sites_table(count, 200, 100).to_csv(path := tmp_path / f"{count}.csv", index=False)
        source, _ = plan_comparison(path, "ill", env="site", out=tmp_path / "run")
        assert source.document["grid"] == {"test_env": expected}


def test_every_site_is_scored_once_and_the_answer_names_the_folds(run):
    scores = run.scores().query("metric == 'accuracy' and method == 'auto'")
    assert sorted(scores.env) == ["(mean)", "(worst)", *SITES]
    assert scores["mean"].notna().all()
    assert "judging by the 22 that were held out in 4 folds" in str(run.answer())
    assert "validation and the held-out sites" in str(run.answer())
    assert any("4 folds, of 5 to 6 sites" in note for note in run.contents.attachments.card.notes)
    assert Counter(run.trials.role) == {"reported": 2 * 4 * 2, "inner": 2 * 6}


def test_no_site_of_a_fold_has_a_part_in_the_choice_that_it_scores(run):
    for results in run.cells:
        own = {*results.cell.facts.test_envs}
        assert len(results.inner) == 3
        for record in [*results.inner.values(), *results.trials.values()]:
            splits = build_splits(record.plan, Path())
            assert not own & {*splits.train, *splits.val}
    for fold in _gather_folds(run.cells, run.rules[0]):
        candidate = fold["linear"]
        facts = candidate.results.cell.facts
        assert {*candidate.at_each_site} == {*facts.train_envs}
        assert candidate.held_out == {
            name: pytest.approx(np.mean([candidate.at_each_site[site] for site in sites]))
            for name, sites in facts.site_folds.items()
            if [name] != facts.held_out
        }


def test_claims_are_about_the_mean_and_the_worst_of_the_sites_and_not_of_the_folds(run):
    groups, series = {group.site: group for group in run.comparison(None).groups}, run.site_scores(None).series[1]
    assert [site for site, group in groups.items() if group.is_detail] == fold_names(4)
    mean, worst = (groups[site].entries["linear"] for site in ("(mean)", "(worst)"))
    assert vars(mean.estimate) == pytest.approx(vars(series.estimate("accuracy", SITES)))
    assert worst.mean == pytest.approx(min(series.estimate("accuracy", [site]).mean for site in SITES))
    errors = [np.mean(np.square([*series.values["score_stderr"][site].values()])) for site in SITES]
    assert mean.row_variance == pytest.approx(sum(errors) / len(SITES) ** 2)


def test_the_luck_of_a_search_averages_over_folds_and_not_over_their_sites():
    site = Entry("erm", {}, {0: 0.5}, search_variance=Variance(1.0, 3))
    assert _mean([replace(site, members=[site] * 20)] * 4).search_variance == Variance(1 / 4, 12)


@pytest.mark.parametrize("shared", [0, 3])
def test_the_range_covers_nine_new_sites_in_ten_however_much_the_sites_of_a_fold_share(shared):
    random, covered = np.random.default_rng(100), []
    for _ in range(500):
        folds = random.normal(size=(4, 10)) + shared * random.normal(size=(4, 1))
        further = _one_more(folds.tolist())
        margin = scipy.special.stdtrit(further.freedom, 0.95) * math.sqrt(further.value)
        covered.append(
            np.diff(scipy.special.ndtr((folds.mean() + np.array([-margin, margin])) / math.hypot(1, shared)))
        )
    assert 0.87 < np.mean(covered) < 0.92


def test_a_site_or_its_fold_names_the_trial_to_export(run, tmp_path):
    site = run.site_scores(None).folds["fold 3 of 4"][1]
    origins = [shiftsweep.export(run, tmp_path / "m.safetensors", test_env=name) for name in (site, "Fold 3 of 4")]
    assert origins[0]["trial_id"] == origins[1]["trial_id"]
    assert site not in origins[0]["train_envs"]
    assert shiftsweep.export(run, tmp_path / "m.safetensors")["train_envs"] == SITES


def test_workers_that_share_the_data_know_its_folds(table, tmp_path):
    data = Table(files=(str(table),), target="ill", env="site", test_env="fold 1 of 4")
    assert cached_splits(tmp_path, "rows", lambda: data.build(100)).site_folds == data.build(100).site_folds != {}
    assert (tmp_path / "rows.pt").exists()


def test_a_folder_that_holds_out_one_site_at_a_time_goes_on_so(table, tmp_path):
    options = {"env": "site", "out": tmp_path, "methods": ["majority"], "overrides": {"seeds": 1, "groups": None}}
    run, _ = train_here(*plan_comparison(table, "ill", test_env="each", **options), stop_after=1)
    assert any("'10 folds'` is faster" in note for note in run.contents.attachments.card.notes)
    assert plan_comparison(table, "ill", **options)[0].document["grid"] == {"test_env": SITES}


def test_tabms_batch_shrinks_only_in_folds_so_that_other_folders_keep_their_trials(tmp_path):
    sites_table(50, 500, 100).to_csv(path := tmp_path / "sites.csv", index=False)
    for test_env, batch_size in (("each", 16), (None, 512 // 45)):
        source, _ = plan_comparison(path, "ill", env="site", test_env=test_env, out=tmp_path / "run")
        assert source.document["methods"]["tabm"]["batch_size"] == batch_size


def test_the_card_says_when_subjects_are_in_every_fold_but_not_at_every_site(tmp_path):
    rows = sites_table(20, 600, 100).assign(patient=np.arange(600) % 60)
    rows.to_csv(path := tmp_path / "sites.csv", index=False)
    data_set = Table(files=(str(path),), target="ill", env="site", subject="patient", subject_scope="all").load(None)
    in_folds, alone = (" ".join(warn_of_repeats(data_set, names)) for names in (fold_names(2), SITES[:1]))
    assert "nothing about new subjects. A single site has fewer such rows than a fold" in in_folds
    assert "is left out" in alone
    assert "--test-env each" not in alone


def test_a_spec_asks_for_folds_in_its_grid(table, tmp_path):
    data = {"name": "table", "files": [str(table)], "target": "ill", "env": "site"}
    spec = {"data": data, "methods": ["majority"], "seeds": 1, "groups": None, "grid": {"test_env": "2 folds"}}
    assert [*train_here(spec, tmp_path)[0].site_scores(None).folds] == fold_names(2)


@pytest.mark.parametrize(
    ("test_env", "cause"),
    [
        ("1 fold", "from 2 folds to one for each of the 22"),
        ("fold 1 of 23", "from 2 folds to one for each of the 22"),
        ("fold 5 of 4", "unknown environment"),
        (["fold 1 of 2", "fold 1 of 3"], "would be held out twice"),
    ],
)
def test_impossible_folds_are_refused(table, tmp_path, test_env, cause):
    with pytest.raises(InputError, match=cause):
        compare_here(table, "ill", env="site", test_env=test_env, out=tmp_path, methods=["majority"])

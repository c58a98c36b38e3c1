"""Splits, preprocessing and the data card."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from planted import planted_table
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from shiftsweep.sweeps.data.card import make_card
from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.preprocessing import MAX_CATEGORIES, _expanded, fit_encoder
from shiftsweep.sweeps.data.table import Table


def as_data(frame, name="table.csv", **settings):
    frame.to_csv(name, index=False)
    return Table(**{"files": name, "target": "ill", "env": "site", "test_env": "west"} | settings)


def warnings_of(frame, **settings):
    return make_card(as_data(frame, **settings).load(None), ["west"]).warnings


def test_numbers_are_coded_as_scikit_learn_would():
    train, new = np.array([1, np.nan, 4, 9.0]), np.array([np.nan, -3, 5.0])
    found = fit_encoder(Column("x", "number", train)).encode(Column("x", "number", new))
    pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler()).fit(train[:, None])
    np.testing.assert_allclose(found, np.column_stack([pipeline.transform(new[:, None]), [1, 0, 0]]))


def test_a_category_is_known_by_its_name_and_a_new_one_sets_no_flag():
    encoder = fit_encoder(Column("x", "category", np.array([0, 0, 1, 1, -1, -1]), ["a", "b"]))
    found = encoder.encode(Column("x", "category", np.array([0, 1, -1]), ["B", "c"]))
    assert (encoder.levels, found.tolist()) == (("", "a", "b"), [[0, 0, 1], [0, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize("test_env", ["west", None])
def test_every_row_is_in_exactly_one_split(test_env):
    table = planted_table(37, 0).assign(ill=np.arange(148) + 0.5)
    prepared = as_data(table, test_env=test_env).prepare(0, None)
    targets = torch.cat([env.targets for _, _, env in prepared.splits.environments()])
    restored = targets.sort().values * prepared.target.unit + prepared.target.centre
    np.testing.assert_allclose(restored, table.ill, atol=1e-3)
    assert ("west" in prepared.splits.val) == (test_env is None)


def test_a_second_held_out_site_is_only_tested():
    data = as_data(planted_table(37, 0), also_held_out="north")
    prepared = data.prepare(0, None)
    sites = prepared.data_set.environments
    assert list(prepared.splits.test) == ["west", "north"]
    assert {sites.levels[place] for place in sites.values[prepared.training]} == {*prepared.splits.val}
    assert len(prepared.splits.val) == 2
    assert replace(data, also_held_out=None).load(None) is prepared.data_set


def test_all_rows_can_train():
    validated, whole = as_data(planted_table(37, 0)).prepare_all(0, None)
    assert not validated.splits.test
    assert (len(validated.training), sum(map(len, validated.splits.val.values()))) == (120, 28)
    assert sorted(whole.training) == list(range(148))


def test_the_held_out_rows_change_nothing_in_training():
    table = planted_table(40, 0).assign(ill=lambda rows: rows.cause_1 * 3, ward=["a", "b"] * 80)
    other = table.copy()
    other.loc[other.site == "west", ["cause_2", "ill", "ward"]] = [1e6, 1e4, "new"]
    first, second = (as_data(frame, name).build(1) for frame, name in ((table, "a.csv"), (other, "b.csv")))
    for split, name, environment in first.environments():
        twin = getattr(second, split)[name]
        is_same = torch.equal(environment.inputs, twin.inputs) and torch.equal(environment.targets, twin.targets)
        assert is_same == (split != "test")


def test_a_clean_table_has_no_warning():
    assert warnings_of(planted_table(100, 0)) == []


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"case": np.arange(400)}, "identifier: 'case'"),
        ({"who": [f"P{number * 7919 % 10007}" for number in range(400)]}, "identifier: 'who'"),
        ({"treated": lambda rows: rows.ill.map({0: "no", 1: "yes"})}, "leak: 'treated' alone"),
        ({"ill": lambda rows: rows.noise_1 + rows.noise_2}, "leak: a weighted sum of 'noise_1' and 'noise_2'"),
        ({"ill": lambda rows: rows.ill.mask(rows.site == "east", 1)}, "one class: every row of 'east'"),
        ({"ill": lambda rows: rows.ill.mask(rows.index > 390, 2)}, "unseen class: only 'west' has '2'"),
        ({"visits": [*[2] * 99, 198] * 4}, "totals: the last row of 'east' has in 'visits' the sum"),
        ({"site": ["west", "east"] * 200}, "a single training environment, so invariance cannot be learned"),
    ],
)
def test_the_card_warns(change, warning):
    assert warning in " ".join(warnings_of(planted_table(100, 0).assign(**change)))


def test_spellings_that_count_as_one_are_noted():
    card = make_card(as_data(planted_table(10, 0).assign(gene=["AA", "AA", "Aa", "b"] * 10)).load(None), [])
    assert card.notes == ["in 'gene', spellings such as 'Aa' and 'AA' count as one"]


def test_rows_that_stand_at_two_sites_are_counted():
    table = planted_table(100, 0)
    copies, overlap = warnings_of(pd.concat([table, table[:3].assign(site="west")]))
    assert copies.startswith("duplicates: 3 rows are copies of another, 3 of them in another environment")
    assert overlap.endswith("is left out: 3 rows for 'west'")


def test_the_heart_files_are_used_whole(tables_dir):
    columns = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num".split()  # noqa: SIM905
    files = tuple(map(str, sorted(tables_dir.glob("heart_disease/*.data"))))
    data = Table(files=files, columns=tuple(columns), target="num", threshold=0)
    tests = {name: replace(data, test_env=name).build(0).test[name] for name in data.load(None).environments.levels}
    assert {name: len(rows) for name, rows in tests.items()} == {
        "cleveland": 303,
        "hungarian": 294,
        "switzerland": 123,
        "va": 200,
    }
    assert int(tests["switzerland"].targets.sum()) == 115


def test_the_bike_file_has_its_row_number_and_its_leak_flagged(tables_dir):
    data_set = Table(files=str(tables_dir / "bike_sharing/hour.csv"), target="cnt", env="season").load(None)
    leak, identifier = make_card(data_set, ["1"]).warnings
    assert ("--drop casual,registered" in leak, "--drop instant" in identifier) == (True, True)
    assert (data_set.target.task.kind, data_set.columns["dteday"].kind) == ("regression", "date")


@pytest.mark.parametrize("seed", range(100, 130))
def test_encoders_equal_those_of_scikit_learn_to_the_last_bit(seed):
    random = np.random.default_rng(seed)
    rows, levels = random.choice([1, 2, 30, 500]), random.choice([1, 5, 63, 64, 65, 200])
    values = random.choice([0, 1, 1e9]) + random.choice([1e-7, 1, 1e4]) * random.normal(size=rows)
    for column in (Column("x", "number", values), Column("x", "date", values)):
        encoder, scaler = fit_encoder(column), StandardScaler().fit(expanded := _expanded(column))
        factors = np.where(np.ptp(expanded, axis=0) > 0, 1 / scaler.scale_, 0)
        assert (encoder.mean, encoder.factor) == (tuple(scaler.mean_), tuple(factors))
    codes = random.integers(levels, size=rows)
    one_hot = OneHotEncoder(min_frequency=2, max_categories=MAX_CATEGORIES).fit(codes[:, None])
    rare = one_hot.infrequent_categories_[0]
    common = [str(code) for code in one_hot.categories_[0] if rare is None or code not in rare]
    assert list(fit_encoder(Column("x", "category", codes, list(map(str, range(levels))))).levels) == common

"""`predict` on rows that are written otherwise, or come from elsewhere, than those of training."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import TESTS, command, compare_here
from scipy.special import expit

import shiftsweep
from shiftsweep import InputError
from shiftsweep.sweeps.deploy.class_rates import adapt_to_rates, calibrate


def patients(count, rate=0.5, seed=0, site="a"):
    """`twin` follows `x` closely. `amount` and `day` are noise."""
    random = np.random.default_rng(seed)
    ill = random.random(count) < rate
    x = random.normal(size=count) + 1.5 * ill
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, count), "D")
    columns = {"x": x, "twin": x + 0.1 * random.normal(size=count), "amount": random.uniform(500, 3000, count)}
    return pd.DataFrame(columns | {"day": days, "site": site, "ill": np.where(ill, "01", "-1")}).round({"amount": 2})


def export(folder, path, target, **options):
    run = compare_here(path, target, methods=["linear"], out=folder / "run", train_on_all=True, **options)
    shiftsweep.export(run, folder / "model.safetensors")
    return folder / "model.safetensors"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    patients(2000).to_csv(folder / "rows.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    return export(folder, folder / "rows.csv", "ill", env="site")


def test_one_ambiguous_row_is_read_as_training_was(model):
    Path("one.csv").write_text("x;twin;amount;day\n1;1;1.500;03/04/2024\n")
    plain = pd.DataFrame({"x": [1], "twin": 1, "amount": 1500, "day": "2024-04-03"})
    found = shiftsweep.predict(model, "one.csv")
    assert (found.p_01[0], found.attrs["warnings"]) == (shiftsweep.predict(model, plain).p_01[0], [])
    assert shiftsweep.predict(model, "one.csv", date_order="mdy").p_01[0] != found.p_01[0]


def test_labels_and_ids_come_out_as_written(model):
    Path("new.csv").write_text("id,x,twin,amount,day\n007,3,3,900,2024-04-03\n1.0,-1,-1,900,2024-04-03\n")
    lines = [line.split(",") for line in command("predict", model, "new.csv", "--copy", "id").stdout.splitlines()]
    assert lines[0] == ["row", "prediction", "p_-1", "p_01", "id"]
    assert [(cells[1], cells[-1]) for cells in lines[1:]] == [("01", "007"), ("-1", "1.0")]


def test_the_encoding_and_the_spelling_of_truth_are_those_of_training(tmp_path):
    rows = pd.DataFrame({"city": ["Омск", "Тула"] * 10, "y": ["TRUE", "FALSE"] * 10})
    rows.to_csv("rows.csv", index=False, encoding="cp1251")
    lines = command("predict", export(tmp_path, "rows.csv", "y", encoding="cp1251"), "rows.csv").stdout.splitlines()
    assert [line.split(",")[1] for line in lines[1:3]] == ["TRUE", "FALSE"]


def test_an_infinite_value_is_taken_as_missing(model):
    rows = patients(3)
    found = shiftsweep.predict(model, rows.assign(x=[np.inf, -1e99, 0]))
    assert list(found.p_01) == list(shiftsweep.predict(model, rows.assign(x=[np.nan, np.nan, 0])).p_01)
    assert "'x' is infinite or beyond ±1e+30 in 2 of the rows" in found.attrs["warnings"][-1]


def test_all_problems_are_named_with_advice_that_works(model):
    Path("new.csv").write_text("x,twin,amount,day\n<1,1,900,soon\n")
    message = command("predict", model, "new.csv").stderr
    assert ("'<1'" in message, "'soon'" in message, set(re.findall(r"--[a-z-]+", message))) == (
        True,
        True,
        {"--missing"},
    )
    assert command("predict", model, "new.csv", "--missing", "<1,soon").exit_code == 0


def test_scores_see_through_a_labels_trailing_dot(tmp_path):
    rows = pd.DataFrame({"x": range(20), "y": ["low"] * 10 + ["high"] * 10})
    saved = export(tmp_path, rows, "y")
    plain, dotted = (shiftsweep.predict(saved, rows.assign(y=rows.y + end)).attrs["scores"] for end in ("", "."))
    assert (dotted, plain["all rows"]["rows"]) == (plain, 20)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({}, None),
        ({"amount": 4000}, r"'amount' is outside its training range of 50\d.* to 29.* in 500 of the rows, as in 4000"),
        ({"amount": 4e6}, "'amount' is far from its training values"),
        ({"day": "2025-06-01"}, "'day' is outside its training range of 2024-01-01 to 2024-10-26"),
        ({"twin": lambda rows: rows.twin.to_numpy()[::-1]}, r"\d+ of the 500 rows combine their numbers"),
        ({"amount": lambda rows: rows.amount.mask(rows.index < 50)}, "'amount' is missing in 50 of the rows"),
    ],
)
def test_rows_outside_what_training_saw_get_one_warning(model, change, warning):
    found = shiftsweep.predict(model, patients(500, seed=1).assign(**change)).attrs["warnings"]
    assert [bool(re.match(warning or "", text)) for text in found] == [True] * bool(warning), found


def test_adapt_prior_finds_each_sites_rate_without_its_labels(model):
    rows = pd.concat([patients(1500, 0.1, 1, "low"), patients(1500, 0.8, 2, "high")], ignore_index=True)
    plain, adapted = (shiftsweep.predict(model, rows.drop(columns="ill"), adapt_prior=flag) for flag in (False, True))
    rates = {site: found["01"] for site, found in adapted.attrs["class_rates"].items()}
    assert rates == pytest.approx({"low": 0.1, "high": 0.8}, abs=0.06)
    assert (adapted.prediction == rows.ill).mean() > (plain.prediction == rows.ill).mean() + 0.06
    rows[:9].to_csv("few.csv", index=False)
    printed = command("predict", model, "few.csv", "--adapt-prior").stderr
    assert ("low: estimated class rates -1 " in printed, "rest on fewer than 50 rows" in printed) == (True, True)


def test_an_overconfident_and_biased_model_is_calibrated_first():
    def logits(rows):
        return np.column_stack([np.zeros(len(rows)), 4 * (1.5 * rows.x - 1.125) + 2])

    known, new = patients(20_000), patients(20_000, 0.1, 1)
    adapted, rates = adapt_to_rates(logits(new), calibrate(logits(known), (known.ill == "01").to_numpy(int)))
    assert rates[1] == pytest.approx(0.1, abs=0.02)
    np.testing.assert_allclose(expit(adapted[:, 1] - adapted[:, 0]), expit(1.5 * new.x - 1.125 - np.log(9)), atol=0.05)


@pytest.mark.parametrize(("name", "cause"), [("columns", "export it from its run again"), ("trees", "is a regression")])
def test_adapt_prior_says_why_a_model_cannot_have_it(name, cause):
    folder = TESTS / "fixtures/models-1"
    with pytest.raises(InputError, match=cause):
        shiftsweep.predict(folder / f"{name}.safetensors", folder / "rows.csv", adapt_prior=True)

"""`predict` on rows that are written otherwise, or come from elsewhere, than those of training."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from harness import TESTS, command, compare_here
from scipy.special import expit

import shiftsweep
from shiftsweep import InputError
from shiftsweep.core.evaluation.calibration import calibrate
from shiftsweep.sweeps.api.predicting import predictions_as_csv
from shiftsweep.sweeps.deploy.class_rates import adapt_to_rates, redraw_calibration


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
    shiftsweep.export(run, folder / "model.safetensors", force=True)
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
    assert lines[0] == ["row", "prediction", "p_-1", "p_01", "id", "flag_reason"]
    assert [(cells[1], cells[-2]) for cells in lines[1:]] == [("01", "007"), ("-1", "1.0")]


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
        ({"day": "2027-06-01"}, None),
        ({"day": "2204-06-01"}, r"'day' is far from its training values \(2024-01-01 to 2024-10-26\)"),
        ({"twin": lambda rows: rows.twin.to_numpy()[::-1]}, r"\d+ of the 500 rows combine their numbers"),
        ({"amount": lambda rows: rows.amount.mask(rows.index < 50)}, "'amount' is missing in 50 of the rows"),
    ],
)
def test_rows_outside_what_training_saw_get_one_warning(model, change, warning):
    predictions = shiftsweep.predict(model, patients(500, seed=1).assign(**change))
    found = predictions.attrs["warnings"]
    assert ((predictions.flag_reason != "").any(), predictions.prediction.notna().all()) == (bool(warning), True)
    assert [bool(re.match(warning or "", text)) for text in found] == [True] * bool(warning), found


def test_adapt_prior_finds_each_sites_rate_without_its_labels(model):
    rows = pd.concat([patients(1500, 0.1, 1, "low"), patients(1500, 0.8, 2, "high")], ignore_index=True)
    plain, adapted = (shiftsweep.predict(model, rows.drop(columns="ill"), adapt_prior=flag) for flag in (False, True))
    rates = {site: found["01"] for site, found in adapted.attrs["class_rates"].items()}
    assert rates == pytest.approx({"low": 0.1, "high": 0.8}, abs=0.06)
    assert (adapted.prediction == rows.ill).mean() > (plain.prediction == rows.ill).mean() + 0.06
    rows[:9].to_csv("few.csv", index=False)
    printed = command("predict", model, "few.csv", "--adapt-prior").stderr
    assert re.search(r"low: estimated class rates -1 [\d.]+% \(90% interval", printed), printed
    assert all(low < 0.8 < high for low, high in [adapted.attrs["class_rate_intervals"]["high"]["01"]])
    usual = patients(300, seed=3)
    pd.testing.assert_frame_equal(*(shiftsweep.predict(model, usual, adapt_prior=flag) for flag in (False, True)))


def adapted(known, new):
    """By a model that is overconfident and biased."""
    before, after = (np.column_stack([np.zeros(len(rows)), 4 * (1.5 * rows.x - 1.125) + 2]) for rows in (known, new))
    classes = (known.ill == "01").to_numpy(int)
    calibration = calibrate(torch.from_numpy(before), torch.tensor(classes))
    return adapt_to_rates(after, calibration, redraw_calibration(before, classes, known.index.to_numpy(), calibration))


def test_an_overconfident_and_biased_model_is_calibrated_first():
    found = adapted(patients(20_000), new := patients(20_000, 0.1, 1))
    assert found.rates[1] == pytest.approx(0.1, abs=0.02)
    np.testing.assert_allclose(expit(np.diff(found.logits)[:, 0]), expit(1.5 * new.x - 1.125 - np.log(9)), atol=0.05)


def test_the_interval_of_a_rare_class_covers_and_seldom_finds_a_shift_that_is_none():
    found = [adapted(patients(600, 0.03, seed), patients(500, 0.03, 100 + seed)) for seed in range(20)]
    assert sum(item.intervals[1, 0] < 0.03 < item.intervals[1, 1] for item in found) >= 17
    assert sum(item.is_shifted for item in found) <= 2


def test_the_interval_is_wider_for_fewer_calibrating_subjects():
    known, new = patients(1200, 0.2), patients(2000, 0.4, 1)
    repeated = known.iloc[np.arange(1200) % 100]
    assert np.ptp(adapted(repeated, new).intervals[1]) > 1.5 * np.ptp(adapted(known, new).intervals[1])


@pytest.mark.parametrize(("name", "cause"), [("columns", "export it from its run again"), ("trees", "is a regression")])
def test_adapt_prior_says_why_a_model_cannot_have_it(name, cause):
    folder = TESTS / "fixtures/models-1"
    with pytest.raises(InputError, match=cause):
        shiftsweep.predict(folder / f"{name}.safetensors", folder / "rows.csv", adapt_prior=True)


def test_every_row_comes_out_and_a_faulty_one_has_its_reason_and_no_guess(model):
    rows = patients(40).assign(id=range(40)).astype(str)
    rows.to_csv("sound.csv", index=False)
    rows.loc[1, "x"], rows.loc[3, "day"], rows.loc[5, "amount"], rows.loc[7, "twin"] = "=1+1", "2024-02-30", "9%", "1,5"
    rows.loc[9, "ill"], rows.loc[1, "twin"] = "maybe", "?!"
    lines = rows.to_csv(index=False).splitlines()
    lines[1], lines[40] = lines[1] + ",more", "1,2"
    Path("faulty.csv").write_text("\n".join(lines))
    sound, found = (shiftsweep.predict(model, name, copy="id") for name in ("sound.csv", "faulty.csv"))
    lost = [0, 1, 3, 5, 7, 39]
    assert (list(found.row), list(found.index[found.prediction.isna()])) == (list(range(1, 41)), lost)
    pd.testing.assert_frame_equal(found.drop(lost).iloc[:, :-1], sound.drop(lost).iloc[:, :-1])
    assert list(found.index[found.flag_reason != ""]) == sorted([*lost, 9])
    assert (
        found.flag_reason[1] == "twin: '?!' is not a number, as in training; x: '=1+1' is not a number, as in training"
    )
    assert found.flag_reason[39] == "line 41: it has 2 cells for 7 columns, and begins '1'"
    assert (found.id[1], found.attrs["scores"]["all rows"]["rows"]) == ("1", 33)


@pytest.mark.parametrize(
    ("column", "cells", "cause"),
    [
        ("x", ["1 kg"] * 6 + ["1"] * 34, "'1 kg' is not a number"),
        ("x", ["high", "low"] + [""] * 38, "'high' is not a number"),
        ("day", ["03/04/2024"] * 39 + ["04/13/2024"], "give --date-order mdy"),
        ("x", ["1,234"] * 39 + ["1.5"], "give --decimal \\."),
    ],
)
def test_a_column_that_may_be_misread_is_refused(model, column, cells, cause):
    with pytest.raises(InputError, match=cause):
        shiftsweep.predict(model, patients(40).assign(**{column: cells}))


def test_strict_fails_on_a_warning_and_leaves_no_predictions(model):
    arguments = ("predict", model, "new.csv", "--strict", "--out", "out.csv")
    patients(40).to_csv("new.csv", index=False)
    result = command(*arguments)
    assert (result.exit_code, "log loss" in result.stderr, len(pd.read_csv("out.csv"))) == (0, True, 40)
    patients(40).assign(amount=1e7).to_csv("new.csv", index=False)
    result = command(*arguments)
    assert (result.exit_code, "'amount' is far" in result.stderr, Path("out.csv").exists()) == (2, True, False)


def test_zones_truth_values_and_empty_columns_mean_what_they_did(tmp_path):
    random = np.random.default_rng(0)
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 5000, 200), "h")
    rows = pd.DataFrame({"at": at, "word": random.random(200) < 0.5, "digit": random.integers(0, 2, 200), "empty": ""})
    rows["zoned"] = (at + pd.to_timedelta(random.integers(0, 500, 200), "h")).tz_localize("+02:00")
    rows["y"] = 1 * rows.word + rows.digit + (at.hour > 12) + (rows.zoned.dt.hour > 12) + random.normal(size=200) > 2
    saved = export(tmp_path, rows, "y")
    usual = shiftsweep.predict(saved, rows, strict=True)
    changes = [
        {"at": at.tz_localize("-08:00"), "zoned": rows.zoned.dt.tz_convert("UTC"), "word": 1 * rows.word},
        {"zoned": rows.zoned.dt.tz_localize(None), "digit": rows.digit > 0, "y": 1.0 * rows.y, "empty": "text"},
        {
            name: np.where(rows[name], *words)
            for name, words in {"word": "YN", "digit": "tf", "y": ("yes", "no")}.items()
        },
    ]
    for change in changes:
        found = shiftsweep.predict(saved, rows.assign(**change), strict=True)
        pd.testing.assert_frame_equal(found, usual)
        assert found.attrs["scores"]["all rows"] == pytest.approx(usual.attrs["scores"]["all rows"])
    with pytest.raises(InputError, match="'at' has no time of day in 200 of the rows"):
        shiftsweep.predict(saved, rows.assign(at=at.normalize()), strict=True)
    found = shiftsweep.predict(saved, rows.assign(digit=["x", *rows.digit[1:]]))
    assert [line.split(",")[0] for line in predictions_as_csv(found).splitlines()[1:3]] == [
        "",
        str(usual.prediction[1]).lower(),
    ]

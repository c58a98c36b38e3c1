"""Words such as NA, two-digit years, and codes that look like numbers: what each is taken for, and that it stays so."""

import datetime
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import shiftsweep
from shiftsweep import InputError
from shiftsweep.sweeps.data.reading.dates import years_of
from shiftsweep.sweeps.data.suspects import centuries
from shiftsweep.sweeps.data.table import Table
from shiftsweep.sweeps.plan.profiles import load_completing

ROWS = 120


def completed(columns, **options):
    """What is added to the spec, and the data."""
    cells = {name: np.resize(np.array(values, object), ROWS) for name, values in ({"y": [0, 1]} | columns).items()}
    pd.DataFrame(cells).assign(noise=np.sin(np.arange(ROWS))).to_csv("rows.csv", index=False)
    given = {"name": "table", "files": ["rows.csv"], "target": "y", **options}
    data_set = load_completing(section := dict(given), Path())
    load_completing(again := dict(section), Path())
    assert again == section
    return {key: value for key, value in section.items() if given.get(key) != value}, data_set


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["NA", "EU", "APAC"], ("APAC", "EU", "NA")),
        (["NA", "EU"], ("EU", "NA")),
        (["None", "mild", "severe"], ("mild", "None", "severe")),
        (["NA", "yes", "no"], ("no", "yes")),
        (["None", "True", "False"], ("False", "True")),
        (["N/A", "0", "1"], ("0", "1")),
        (["NaN", "cat", "dog"], ("cat", "dog")),
        (["NA", *["cat", "dog"] * 10], ("cat", "dog")),
    ],
)
def test_a_plain_word_for_no_value_is_told_from_a_class(labels, classes):
    data_set = completed({"y": labels})[1]
    assert data_set.target.classes == classes
    assert len(data_set.labels.values) == np.isin(np.resize(labels, ROWS), classes).sum()
    assert labels[0] in classes or any(f"y={labels[0]}" in note for note in data_set.notes)


@pytest.mark.parametrize(
    "labels",
    [
        ["NA", *["DE", "ZA"] * 10],
        ["N/A", "pass", "fail"],
        ["null", "gain"],
        ["Na", *["K", "Ca"] * 10],
        ["NA", "", *"ab" * 9],
    ],
)
def test_a_doubtful_class_stops_with_two_options_that_work(labels):
    pair = f"y={labels[0]}"
    with pytest.raises(InputError, match=f"'{labels[0]}' in the target.*--not-missing {pair} .*--missing {pair} "):
        completed({"y": labels})
    assert labels[0] in completed({"y": labels}, not_missing=[pair])[1].target.classes
    assert labels[0] not in completed({"y": [*labels, "z"]}, missing=[pair])[1].target.classes


def test_such_words_among_inputs_sites_and_groups():
    columns = {"market": ["NA", "EU", ""], "state": ["NA", "CA", "NY"], "dose": ["NA", 1.5], "site": ["null", "b", "c"]}
    with pytest.raises(InputError, match="If 'null' is a name, give --not-missing site=null"):
        completed(columns, env="site")
    added, data_set = completed(columns, env="site", group="state", not_missing=["null"])
    assert added == {"not_missing": ["null", "market=NA"]}
    assert [data_set.environments.levels, data_set.attributes.levels] == [["b", "c", "null"], ["CA", "NA", "NY"]]
    assert (data_set.columns["market"].levels, data_set.columns["dose"].kind) == (["EU", "NA"], "number")


def short_dates(years, form="05/16/{:02d}"):
    return [form.format(year % 100) for year in years]


@pytest.mark.parametrize("today", [2026, 2041])
@pytest.mark.parametrize(
    ("name", "years", "last_year"),
    [
        ("dob", range(1935, 2000), 2026),
        ("BirthDate", range(1950, 2025), 2029),
        ("date_of_birth", range(1915, 1961), 2009),
        ("born", range(2010, 2025), 2029),
        ("seen", range(1955, 1990), 2049),
        ("matures", range(2030, 2076), 2080),
        ("expiry", range(2020, 2060), None),
        ("seen", range(1990, 2026), None),
    ],
)
def test_short_years_get_their_century_on_any_day(name, years, last_year, today, monkeypatch):
    monkeypatch.setattr(centuries, "date", type("Clock", (), {"today": lambda: datetime.date(today, 1, 1)}))
    added, data_set = completed({name: short_dates(years)})
    assert list(years_of(data_set.columns[name.lower()].values)) == list(years)
    assert added == ({"last_year": [f"{name}={last_year}"]} if last_year else {})


@pytest.mark.parametrize("form", ["16-May-{:02d}", "16.05.{:02d} 10:00+0100"])
def test_a_given_last_year_holds_for_each_form_of_date(form):
    added, data_set = completed({"dob": short_dates([40, 41], form)}, last_year=["2040"])
    assert (added, list(years_of(data_set.columns["dob"].values))) == ({}, [1941, 2040])


@pytest.mark.parametrize(
    ("name", "values", "reading"),
    [
        ("x", ["12E2", "1E5", "3E1"], "category"),
        ("x", ["1E5", "2E99", "7A4"], "category"),
        ("lot", ["1E5", "2E3"], "category"),
        ("homeZip", range(10001, 90001, 900), "category"),
        ("postal code", ["10001", "60614", "K1A 0B1"], "category"),
        ("x", ["007", "012", "950"], "category"),
        ("x", [10**18 + 1, 10**18 + 2], "category"),
        ("store_id", [3, 17, 40], "category"),
        ("x", ["1e5", "2e3"], "noted"),
        ("amount", [f"{7 * n:06d}" for n in range(ROWS)], "noted"),
        ("lot", ["3.38e-05", "1E5"], "number"),
        ("x", ["1e-05", "1e+20"], "number"),
        ("month", ["01", "02", "11"], "number"),
        ("lines_of_code", [10, 20, 30], "number"),
        ("zip_income", [30000, 40000, 50000], "number"),
        ("timestamp", [10**18 + 1, 2 * 10**18], "number"),
    ],
)
def test_codes_are_categories_where_that_is_plain(name, values, reading):
    added, data_set = completed({name: values})
    assert added == ({"categorical": [name]} if reading == "category" else {})
    assert data_set.columns[name.lower()].kind == ("category" if reading == "category" else "number")
    assert any("if they are codes" in note for note in data_set.notes) == (reading == "noted")


def test_a_spec_without_these_settings_reads_as_earlier_releases_did():
    columns = {"y": ["NA", "EU", "APAC"], "dob": short_dates([1950]), "zip": [10001, 60614, 94110, 10002]}
    assert completed(columns, categorical=[], not_missing=[], last_year=[])[0] == {}
    data_set = Table(files="rows.csv", target="y").load(None)
    assert (data_set.target.classes, data_set.columns["zip"].kind) == (("APAC", "EU"), "number")
    assert list(years_of(data_set.columns["dob"].values)) == [2050]


@pytest.mark.usefixtures("undrawn_figures")
def test_an_exported_model_reads_new_rows_as_training_did():
    random = np.random.default_rng(0)
    years, zips = random.integers(1935, 2000, ROWS), random.choice(["02134", "10001", "60614"], ROWS)
    rows = pd.DataFrame({"dob": short_dates(years), "zip": zips, "born": [f"{year}-05-16" for year in years]})
    rows["market"] = np.where(zips == "02134", "NA", np.where(years < 1965, "EU", "APAC"))
    rows.to_csv("rows.csv", index=False)
    overrides = {"seeds": 1, "methods": ["linear"]}
    run = shiftsweep.compare("rows.csv", "market", out="run", ray=False, quiet=True, overrides=overrides)
    shiftsweep.export(run.folder, "model.safetensors", method="linear")
    found = shiftsweep.predict("model.safetensors", "rows.csv")
    assert (found.prediction == rows.market).mean() > 0.9
    assert found.attrs["scores"]["all rows"]["rows"] == ROWS
    Path("quoted.csv").write_text(
        rows.assign(note=["<"] * 60 + ["a>"] * 60).to_csv().replace("<", '"a').replace(">", '"')
    )
    pd.testing.assert_series_equal(shiftsweep.predict("model.safetensors", "quoted.csv").p_EU, found.p_EU)
    respelled = rows.assign(dob=rows.born, born=rows.dob, zip=zips.astype(int), unneeded=[[1]] * ROWS)
    pd.testing.assert_series_equal(shiftsweep.predict("model.safetensors", respelled).p_EU, found.p_EU)
    shiftsweep.export(run.folder, "model.onnx", method="linear", onnx=True)
    session = onnxruntime.InferenceSession("model.onnx")
    feed = {"dob": np.zeros(2), "born": np.zeros(2), "zip": np.array(["02134", "2134"], object)}
    padded, bare = session.run(["probabilities"], feed)[0]
    assert padded.tolist() == bare.tolist()

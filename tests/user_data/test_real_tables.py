"""What real files bring: formats that differ by column, codes, placeholders, small sites, and other programs' files."""

import datetime
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from harness import command

from shiftsweep import InputError
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.data.card import make_card
from shiftsweep.sweeps.data.reading import ReadOptions, read_table
from shiftsweep.sweeps.data.table import Table

JANUARY_5 = np.datetime64("2024-01-05").astype(int)
NOISE = np.random.default_rng(0).normal(size=2000).round(3)


def load(*contents, **options):
    names = [f"site{number}.csv" for number in range(len(contents))]
    for name, content in zip(names, contents, strict=True):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Table(files=tuple(names), **{"target": "y"} | options).load(None)


def written(sep=",", **columns):
    rows = len(next(iter(columns.values())))
    return pd.DataFrame({"y": np.arange(rows) % 2} | columns).to_csv(index=False, sep=sep)


def warnings_of(content, kind, **options):
    return " ".join(text for text in make_card(load(content, **options), []).warnings if text.startswith(kind))


def as_workbook(rows, **cells):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(content)
    return content.getvalue()


DOSES = ["2.361", "8.583", "4.196"]
IDS = ["237.682.967", "220.607.879", "767.488.907"]
COMMAS = ["1,5", "2,25", "3"]


def test_ids_say_nothing_of_another_columns_decimal_mark():
    assert list(load(written(ref=IDS, dose=DOSES)).columns["dose"].values) == [2.361, 8.583, 4.196]
    for content, drop in ((written(";", ref=IDS, dose=DOSES), ()), (written(";", x=COMMAS, dose=DOSES), "x")):
        with pytest.raises(InputError, match=r"'2\.361' could be a fraction or thousands; give --decimal"):
            load(content, drop=drop)


def test_a_mark_that_is_taken_from_other_fractions_is_named_and_can_be_overruled():
    content = written(";", x=COMMAS, dose=DOSES)
    assert load(content).columns["dose"].values[0] == 2361
    assert "'2.361' in 'dose' could be a fraction or thousands" in warnings_of(content, "decimal mark")
    settled = load(content, decimal=".")
    assert (settled.columns["dose"].values[0], settled.columns["x"].values[0], settled.warnings) == (2.361, 1.5, [])


def test_a_workbooks_text_is_as_doubtful_as_a_text_files():
    header = ["x", "dose", "y"]
    with pytest.raises(InputError, match="could be a fraction or thousands"):
        load(as_workbook([header, *zip(COMMAS, DOSES, [0, 1, 0], strict=True)]))
    typed = load(as_workbook([header, *zip(COMMAS, map(float, DOSES), [0, 1, 0], strict=True)]))
    assert typed.columns["dose"].values[0] == 2.361


def test_a_trailing_minus_and_full_width_digits():
    assert list(load(written(x=["289.05-", "２２４７．８５", "7"])).columns["x"].values) == [-289.05, 2247.85, 7]


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["008", "250.1", "250.10"], "classification"),
        (["250.0", "250.00", "401.9"], "classification"),
        (["250.0", "401.9", "V57"], "classification"),
        (["1.50", "2.50", "10.00"], "classification"),
        (["01", "02", "10"], None),
        (["01", "1", "2"], None),
        (["1234567890123456781", "1234567890123456782", "1234567890123456783"], None),
    ],
)
def test_classes_are_named_as_written(labels, task):
    data_set = load(written(y=labels * 2, x=range(6)), task=task)
    assert sorted(data_set.target.classes) == sorted(labels)
    assert [data_set.target.classes[place] for place in data_set.target.code(data_set.labels)] == labels * 2


def test_a_classs_spelling_leaves_the_digest_of_earlier_runs():
    padded, plain = (load(written(y=labels * 2, x=range(4))).digest for labels in (["01", "02"], ["1", "2"]))
    assert padded == plain


def test_labels_that_look_alike_are_named_and_merged_but_signs_count():
    content = written(y=["<=50K", "<=50K.", ">50K.", ">50K.", ">50K", "A", "A-", "A+"], x=range(8))
    assert "('<=50K' and '<=50K.'; '>50K' and '>50K.'), and they are kept apart" in warnings_of(content, "labels")
    data_set = load(content, merge_labels=True)
    found = [data_set.target.classes[place] for place in data_set.target.code(data_set.labels)]
    assert found == ["<=50K", "<=50K", ">50K", ">50K", ">50K", "A", "A-", "A+"]
    sites = written(site=["St. Mary", "St Mary", "St Mary"] * 3, x=range(9))
    assert load(sites, env="site", merge_labels=True).environments.levels == ["St Mary"]


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*np.abs(NOISE[:50]) * 900, -200, -200], "x=-200"),
        ([*NOISE[:50], -999, 9998, 9999], "x=-999,x=9998,x=9999"),
        ([1, 2, 3, 4] * 10 + [99], "x=99"),
        ([*range(100, 200), 0, 0, 0], "x=0"),
        (["2024-01-05", "2024-03-01", "9999-12-31", "1900-01-01"], "x=1900-01-01,x=9999-12-31"),
        (range(100), None),
        (np.exp(2 * NOISE).round(), None),
        ([-1, 0, 1, 2, 3, 4, 5] * 9, None),
        (["1969-12-30", "1970-01-01", "1985-01-01"], None),
    ],
)
def test_a_placeholder_gets_advice_that_removes_it(values, codes):
    content, kinds = written(x=values, other=0), ("missing-value code", "placeholder date")
    assert warnings_of(content, kinds).rpartition("--missing ")[2] == (codes or "")
    if codes:
        columns = load(content, missing=tuple(codes.split(","))).columns
        assert (columns["x"].is_missing[-1], columns["other"].is_missing.any()) == (True, False)


@pytest.mark.parametrize("rate", [0.5, 0.02])
def test_a_near_leak_is_found_whatever_the_classes_sizes(rate):
    random = np.random.default_rng(1)
    ill = random.random(2000) < rate
    columns = {"later": ill ^ (random.random(2000) < 0.03), "useful": ill ^ (random.random(2000) < 0.2), "x": NOISE}
    assert warnings_of(written(y=ill, **columns), "leak").startswith("leak: 'later' alone nearly gives the target")
    assert warnings_of(written(y=ill, **columns), "leak", drop="later") == ""


def test_the_students_earlier_grade_is_a_leak(tables_dir):
    data_set = Table(files=str(tables_dir / "student_performance/student-mat.csv"), target="G3", env="Mjob").load(None)
    assert [text[-9:] for text in make_card(data_set, []).warnings if text.startswith("leak")] == ["--drop G2"]


SITES = written(site=[*"aaaabbbccde", ""], x=range(12))


def test_small_sites_are_named_together_and_left_out_or_pooled():
    with pytest.raises(InputError, match=r"(?s)line 13.*'c' \(2 rows\), 'd' \(1 row\), 'e' \(1 row\).*--small-envs"):
        load(SITES, env="site")
    dropped, pooled = (load(SITES, env="site", small_envs=choice) for choice in ("drop", "pool"))
    assert (dropped.environments.levels, list(dropped.columns["x"].values)) == (["a", "b"], [*range(7)])
    assert dropped.notes == ["left out as too small: 'c' (2 rows), 'd' (1 row), 'e' (1 row), 1 row with no 'site'"]
    assert list(pooled.environments.values) == [0] * 4 + [1] * 3 + [2] * 5
    assert load(SITES, env="site", small_envs="drop", min_env_rows=4).environments.levels == ["a"]


def test_a_class_goes_with_the_small_site_that_alone_had_it():
    content = written(y=[*"pqpqr"], site=[*"aaaab"], x=range(5))
    assert load(content, env="site", small_envs="drop").target.classes == ("p", "q")


def test_a_site_named_na_gets_a_note_whose_advice_works():
    content = written(site=["EU"] * 3 + ["NA"] * 3, x=range(6))
    assert load(content, env="site").notes[0].endswith("give --missing site=NA --small-envs drop")
    assert load(content, env="site", missing="site=NA", small_envs="drop").environments.levels == ["EU"]


def test_repeated_names_are_numbered_and_dropped_together():
    content = "s,x,s,y,y\n1,5,2,0,0\n3,6,4,1,1\n1,7,2,0,0\n"
    assert {key: column.values[1] for key, column in load(content).columns.items()} == {"s": 3, "s (2)": 4, "x": 6}
    assert list(load(content, drop="s").columns) == ["x"]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ('"x" "y"\n"1" 5 0\n"2" 6 1\n"10" 7 0\n', "the first is left out as a row name"),
        ("x\ty\nFiat\t5\t0\nAudi\t6\t1\nSaab\t7\t0\n", "the first is left out as a row name"),
        ("x,y\n5,0\nx,y\n6,1\n7,0\n", "the header stands again in 1 of its lines"),
        (pd.DataFrame({"x": [5, 6, 7], "y": [0, 1, 0]}, index=[*"abc"]).to_parquet(), "the unnamed index"),
    ],
    ids=["R", "R with names", "header", "index"],
)
def test_whatever_is_left_out_is_noted(content, note):
    data_set = load(content)
    assert (list(data_set.columns["x"].values), note in data_set.notes[0]) == ([5, 6, 7], True)


def test_all_of_a_files_problems_are_in_one_message():
    lines = ["a,b,day,y", "1,2,2024-01-05,0", "1,2", "<1,2,2024-02-30,1", "3,x,2024-01-05,0", "9", ">7,4,2024-01-05,1"]
    Path("rows.csv").write_text("\n".join([*lines, "5,6,2024-01-05,0", "Total,14,,2"]))
    message = command("compare", "rows.csv", "--target", "y", "--env", "site", "--drop", "c").stderr
    causes = ["line 3: it has 2 cells", "wrong at line 6", "row of totals", "unknown column 'site'", "--drop: unknown"]
    causes += ["'<1' is not a number", "'>7' (line 7)", "'x' is not a number", "'2024-02-30' is not a day"]
    assert [cause for cause in causes if cause not in message] == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y\nkg,\n1,0\n2,1\n3,0\n", "line 2: this looks like a row of units"),
        (written(x=["a"] * 40 + ["b\0\0"]), "line 42: it holds a NUL character"),
        (written(x=range(4)).encode("utf-16-be"), "give --encoding utf-16-be"),
        (b"x,y\n\x81,0\n", "it is not UTF-8 or Windows-1252 text; give its --encoding"),
        (b"x,y\n" + bytes(range(128, 256)) + b"\x81\x98\xff,0\n", "it is not UTF-8 or Windows-1252 text"),
        (written(x=["東京、大阪"] * 4).encode("shift_jis"), "it is not UTF-8 or Windows-1252 text"),
        ("x,y\n5,1,0\n2,5,1\n3,5,0\n", "it has 3 cells, but the header names 2"),
        (b"<stata_dta><header>", "a Stata file that cannot be read"),
        (b"ARROW1\0\0 cut short", "a damaged Feather file"),
    ],
    ids=lambda item: item[:12] if isinstance(item, str) else "bytes",
)
def test_a_refusal_has_the_true_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        load(content)


@pytest.mark.parametrize(("encoding", "given"), [("utf-32", None), ("cp1251", "cp1251"), ("utf-16-le", "utf-16-le")])
def test_other_encodings(encoding, given):
    assert load(written(x=["Омск"] * 4).encode(encoding), encoding=given).columns["x"].levels == ["Омск"]


@pytest.mark.parametrize(
    ("name", "values", "kind", "first"),
    [
        ("visit_date", [45296.5, 45305, 45314], "date", JANUARY_5 + 0.5),
        ("seen_on", [45296, 45305, 45314], "date", JANUARY_5),
        ("visitDate", [20240105, 20240114, 20240123], "date", JANUARY_5),
        ("x", ["45296", "2024-01-14", "45314"], "date", JANUARY_5),
        ("x", ["2024-01-05 18.00.00"] * 3, "date", JANUARY_5 + 0.75),
        ("x", ["18.00.00", "10.11.12", "9.30.00"], "time", 0.75),
        ("x", ["6:00 PM", "12:30 am", "23:59:59"], "time", 0.75),
        ("salary", [45296, 45305, 45314], "number", 45296),
    ],
)
def test_compare_knows_dates_and_times_in_disguise(name, values, kind, first):
    Path("rows.csv").write_text(written(**{name: values}))
    settings = plan_comparison("rows.csv", "y")[0].document["data"]
    (column,) = Table(files="rows.csv", target="y", dates=tuple(settings.get("dates", ()))).load(None).columns.values()
    assert (column.kind, column.values[0]) == (kind, first)


def test_dates_that_are_not_listed_keep_their_reading_and_are_warned_of():
    data_set = load(written(date=[45296, 45305, 45314]))
    assert (data_set.columns["date"].kind, data_set.warnings[0].endswith("--dates date")) == ("number", True)


@pytest.mark.parametrize("package", ["Stata", "SPSS", "SAS", "Feather"])
def test_the_files_of_statistics_packages(package):
    days = [datetime.date(2024, 1, day) for day in (5, 6, 7)]
    frame = pd.DataFrame({"day": days, "dose": [1.234, None, 99], "y": [1, 2, 1]})
    labels = {"y": {1: "no", 2: "yes"}, "dose": {99: "refused"}}
    if package == "Stata":
        monthly = frame.assign(day=pd.to_datetime(frame.day), month=pd.Timestamp("2024-01-01"))
        monthly.to_stata("rows", write_index=False, convert_dates={"day": "td", "month": "tm"}, value_labels=labels)
    elif package == "SPSS":
        pyreadstat.write_sav(frame, "rows", variable_value_labels=labels)
    elif package == "SAS":
        pyreadstat.write_xport(frame.assign(day=[23380, 23381, 23382]), "rows", variable_format={"day": "MMDDYYS10."})
    else:
        frame.to_feather("rows")
    data_set = load(Path("rows").read_bytes())
    assert (data_set.columns["day"].kind, data_set.columns["day"].values[0]) == ("date", JANUARY_5)
    np.testing.assert_array_equal(data_set.columns["dose"].values, [1.234, np.nan, 99])
    has_labels = package in ("Stata", "SPSS")
    assert data_set.target.classes == (("no", "yes") if has_labels else ("1", "2"))
    assert any("'refused' for 99" in note for note in data_set.notes) == has_labels
    assert package != "Stata" or data_set.columns["month"].values[0] == JANUARY_5 - 4


def test_a_cell_that_is_merged_downwards_holds_for_each_of_its_rows():
    book = openpyxl.Workbook()
    for row in (["site", "y"], ["north", 0], [None, 1], ["south", 0]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save("book.xlsx")
    assert list(read_table(Path("book.xlsx"), ["y"], ReadOptions()).texts("site")) == ["north", "north", "south"]


def test_an_open_document_workbook_is_read():
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in ("xy", "a0", "b1"))
    with zipfile.ZipFile("book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="rows">{rows}</table:table>')
    assert list(read_table(Path("book.ods"), ["y"], ReadOptions()).texts("x")) == ["a", "b"]


def test_a_stray_cell_in_the_farthest_corner_costs_nothing():
    """Its rectangle would take 500 GB."""
    Path("book.xlsx").write_bytes(as_workbook([["x", "y"], [5, 0], [6.5, 1]], XFD1048576="oops"))
    table = read_table(Path("book.xlsx"), ["y"], ReadOptions())
    assert (list(table.lines), list(table.texts("x"))) == ([2, 3, 1048576], ["5", "6.5", ""])

"""Each way of saving a table gives the right values, or a message that names the cause."""

import datetime
import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftsweep import InputError
from shiftsweep.sweeps.data.reading import ReadOptions, read_table
from shiftsweep.sweeps.data.reading.typed_files import frame_as_arrow
from shiftsweep.sweeps.data.reading.values import TableValues
from shiftsweep.sweeps.data.table import Table

CLEAN = """day,dose,ward,y
2024-01-13,1234.5,Zürich,1
2024-02-01,,"a, b",0
2024-03-02,-0.25,Zürich,1
2024-03-04,7,,0
"""
FRAME = pd.DataFrame(
    {
        "day": pd.to_datetime(["2024-01-13", "2024-02-01", "2024-03-02", "2024-03-04"]),
        "dose": [1234.5, None, -0.25, 7],
        "ward": ["Zürich", "a, b", "Zürich", None],
        "y": [1, 0, 1, 0],
    }
)
GERMAN = (
    "day;dose;ward;y\n13.01.2024;1.234,5;Zürich;1\n01.02.2024;;a, b;0\n02.03.2024;-0,25;Zürich;1\n04.03.2024;7;;0\n"
)
AMERICAN = (
    'day,dose,ward,y\n1/13/24,"$1,234.50",Zürich,1\n2/1/24,N/A,"a, b",0\n3/2/24,($0.25),Zürich,1\n3/4/24,$7,?,0\n'
)


def load(*contents, **options):
    names = [f"site{number}.csv" for number in range(len(contents))]
    for name, content in zip(names, contents, strict=True):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Table(files=tuple(names), **{"target": "y"} | options).load(None)


def assert_is_the_table(data_set, copies=1):
    columns = data_set.columns
    assert list(columns) == ["day", "dose", "ward"]
    np.testing.assert_array_equal(columns["day"].values, [19735, 19754, 19784, 19786] * copies)
    np.testing.assert_array_equal(columns["dose"].values, [1234.5, np.nan, -0.25, 7] * copies)
    assert (columns["ward"].levels, list(columns["ward"].values)) == (["a, b", "Zürich"], [1, 0, 1, -1] * copies)
    assert list(data_set.target.code(data_set.labels)) == [1, 0, 1, 0] * copies


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        AMERICAN,
        "sep=;\n" + GERMAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("\n", ",\n"),
        "Doses by ward,,,\nExported 2024-05-01\n\n" + CLEAN,
        CLEAN.replace("day,dose,ward,y", " Day ,DOSE,Ward,Y"),
        CLEAN.replace(",,", ",NA,").replace(",1\n", ",1.0\n"),
        CLEAN.replace("2024-01-13", "13 Jan 2024"),
        CLEAN.replace(",", ", ").replace("a,  b", "a, b"),
        f"```csv\n{CLEAN}```\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode()),
        FRAME.to_csv(sep="\t", index=False),
        FRAME.to_csv(quoting=1),
        FRAME[["y", "ward", "day", "dose"]].to_csv(index=False),
        FRAME.to_parquet(),
        FRAME.astype({"ward": "category", "y": "float32"}).set_axis([9, 3, 5, 1]).to_parquet(),
    ],
    ids=lambda content: None if len(content) < 5 else str(len(content)),
)
def test_every_form_gives_the_same_values(content):
    assert_is_the_table(load(content))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("word", ["é", "Größe", "5 €", "œuf’s", "São"])
def test_a_short_file_is_decoded_right(word, encoding):
    mark = "\ufeff" if "16" in encoding else ""
    Path("rows.csv").write_bytes(f"{mark}x,y\n{word},1".encode(encoding))
    table = read_table(Path("rows.csv"), ["y"], ReadOptions())
    assert (list(table.names.values()), list(table.texts("x"))) == (["x", "y"], [word])
    assert any("Windows-1252" in note for note in table.notes) == (encoding == "cp1252")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("note", "line"), [("plain", 407), ('"a, ""b"""', 407), (' "a, b"', 407), ('"a\nb"', 408)])
def test_a_fault_far_down_is_named_by_its_line(note, line, ending):
    rows = ["Title", "", "x,note,y", *["1,p,0", "2,q,1"] * 200, f"3,{note},0", "", ",,", "oops,p,1"]
    with pytest.raises(InputError, match=f"line {line}, column 'x': 'oops' is not a number"):
        load("\n".join(rows).replace("\n", ending))


def test_a_cell_of_several_lines_stays_whole_and_is_noted():
    data_set = load("y,address\n" + '0,"1 Elm St\nSalem, OR"\n1,Rome\n' * 2)
    assert data_set.columns["address"].levels == ["1 Elm St Salem, OR", "Rome"]
    assert "lines 2 to 3 are one row" in data_set.notes[0]


def test_typed_cells_give_the_values_and_the_digest_of_their_text():
    frame = pd.DataFrame(
        {
            "single": np.array([0.1, -0.0, np.nan, 1e-7], "float32"),
            "whole": pd.array([7, None, 2**53 + 1, 0], "Int64"),
            "count": [3, -999, 5, 8],
            "seen": pd.to_datetime(["1969-12-31 23:59:59.9995", None, "2024-01-05", "2024-01-06"], format="ISO8601"),
            "y": [0, 1, 0, 1],
        }
    )
    for options in ({}, {"missing": "count=-999"}, {"categorical": "count"}):
        assert load(frame.to_parquet(), **options).digest == load(frame.to_csv(index=False), **options).digest
    assert load(frame.to_parquet()).columns["single"].values[0] == 0.1


def test_a_column_of_lists_is_refused_unless_it_is_dropped():
    content = FRAME.assign(tags=[["a"], [], ["b"], []]).to_parquet()
    with pytest.raises(InputError, match="column 'tags': it holds list"):
        load(content)
    assert_is_the_table(load(content, drop="tags"))


def test_files_may_differ_in_their_form():
    data_set = load(CLEAN, GERMAN.encode("cp1252"), FRAME.iloc[:, ::-1].rename(columns=str.upper).to_parquet())
    assert_is_the_table(data_set, copies=3)
    assert data_set.environments.levels == ["site0", "site1", "site2"]


def test_columns_names_a_file_with_no_header_and_leaves_a_header_alone():
    assert_is_the_table(load(CLEAN.partition("\n")[2], CLEAN, columns=("day", "dose", "ward", "y")), copies=2)


def test_a_workbook_with_a_title_and_another_sheet():
    book = openpyxl.Workbook()
    book.active.append(["About these figures"])
    sheet = book.create_sheet("rows")
    sheet.append(["Doses"])
    sheet.append([])
    sheet.append([None, *FRAME.columns])
    for day, *cells in FRAME.astype(object).where(FRAME.notna(), None).values.tolist():
        sheet.append([None, datetime.date(day.year, day.month, day.day), *cells])
    book.save("book.xlsx")
    assert_is_the_table(load(Path("book.xlsx").read_bytes()))
    book.copy_worksheet(sheet)
    book.save("book.xlsx")
    with pytest.raises(InputError, match="give --sheet"):
        load(Path("book.xlsx").read_bytes())
    assert_is_the_table(load(Path("book.xlsx").read_bytes(), sheet="Rows"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "site0.csv: it is empty"),
        ("day,y\n", "it has no rows"),
        ("1,2,0\n3,4,1\n5,6,0\n", "line 1: this is data and not a header; name the file's 3 columns with --columns"),
        (CLEAN.replace(",y", ",outcome"), "unknown column 'y'"),
        (CLEAN.replace("ward", "Y"), "two columns are named 'y' and they differ"),
        (CLEAN.replace('"a, b"', "a, b"), "line 3: it has 5 cells, but the header names 4"),
        (CLEAN.replace('b"', "b"), "A quotation mark is not closed"),
        (CLEAN.replace("-0.25", "<0.25"), "line 4, column 'dose': '<0.25' is not a number"),
        (CLEAN.replace("-0.25", '"-0,25"'), "does not have the decimal mark"),
        (CLEAN.replace("-0.25", "1e99"), "line 4, column 'dose': '1e99' is beyond"),
        (CLEAN.replace("-0.25", "5%"), "mixes the units"),
        (CLEAN.replace("02-01", "02-30"), "line 3, column 'day': '2024-02-30' is not a day"),
        (CLEAN + "Total,1241.25,,2\n", "line 6: 'Total' looks like a row of totals"),
        (AMERICAN.replace("1/13", "1/12"), "could be in more than one order; give --date-order"),
        ("x,y\n24-03-15,0\n24-04-20,1\n23-12-01,1\n", "line 2, column 'x': '24-03-15' could be in more than one order"),
        ("x\ty\n982\t0\n1.001\t1\n9\t1\n", "'1.001' could be a fraction or thousands"),
        ("x;y\n1.234;0\n5.678;1\n9;1\n", "line 2, column 'x': '1.234' could be a fraction or thousands"),
        ("x,y\n1,1\n2,1\n3,1\n", "the target 'y' is 1 in every row"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "not a text, Parquet, Feather, Excel, Stata, SPSS, SAS or .npz table"),
        (FRAME.to_parquet()[:-20], "a damaged Parquet file"),
        (b"PK\x03\x04 cut short", "cannot be read"),
    ],
    ids=lambda item: item[:30] if isinstance(item, str) else "bytes",
)
def test_a_faulty_or_ambiguous_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(InputError) as raised:
        load(content)
    assert cause in str(raised.value)


def test_options_settle_what_is_ambiguous():
    text = "x;day;code;y\n1.234;01/02/2024;7;0\n5.678;02/01/2024;8;1\n-999;;7;1\n"
    columns = load(text, decimal=",", date_order="dmy", missing=(-999,), categorical="CODE").columns
    np.testing.assert_array_equal(
        [columns["x"].values, columns["day"].values], [[1234, 5678, np.nan], [19754, 19724, np.nan]]
    )
    assert columns["code"].levels == ["7", "8"]


@pytest.mark.parametrize(
    ("text", "order", "day"),
    [
        ("24-03-15", "ymd", "2024-03-15"),
        ("14-Jul-70", None, "1970-07-14"),
        ("Jul 14, 68", None, "2068-07-14"),
        ("15MAR2024", None, "2024-03-15"),
    ],
)
def test_short_years(text, order, day):
    data_set = load("x;y\n" + f"{text};0\n{text};1\n" * 2, date_order=order)
    assert data_set.columns["x"].values[0] == np.datetime64(day).astype(int)
    assert any("1969 to 2068" in note for note in data_set.notes) == ("2024" not in text)


def test_a_version_is_no_date_and_a_repeated_header_no_row():
    data_set = load("x,y\n1.2.10,no\n1.3.11,yes\nX,Y\n1.2.10,no\n")
    assert (data_set.columns["x"].levels, data_set.target.classes) == (["1.2.10", "1.3.11"], ("no", "yes"))


@pytest.mark.parametrize(("first", "second"), [("28%", "80"), ("$5", "€5")])
def test_files_must_agree_on_a_columns_unit(first, second):
    with pytest.raises(InputError, match="give it one unit"):
        load(*("x,y\n" + f"{text},0\n{text},1\n" * 2 for text in (first, second)))


def test_a_frames_odd_types():
    durations = pd.to_timedelta([1, 2, None], "min")
    frame = pd.DataFrame({"fine": durations.as_unit("ns"), "coarse": durations.as_unit("s"), "y": [0, 1, 1]})
    frame = frame.assign(band=pd.cut([1, 5, 9], [0, 5]), sparse=pd.arrays.SparseArray([0, 0, 3]))
    pq.write_table(frame_as_arrow(frame), "frame.parquet")
    columns = load(Path("frame.parquet").read_bytes()).columns
    np.testing.assert_array_equal([columns[name].values for name in ("fine", "coarse")], [[60, 120, np.nan]] * 2)
    assert (columns["band"].values.tolist(), columns["sparse"].values.tolist()) == ([0, 0, -1], [0, 0, 3])


def test_a_column_that_one_file_lacks_is_named():
    with pytest.raises(InputError, match=r"site1\.csv: it lacks 'ward', which site0\.csv has"):
        load(CLEAN, FRAME.drop(columns="ward").to_csv(index=False))


def test_an_npz_file_with_objects_is_not_unpickled():
    np.savez("rows.npz", x=np.array([{}, {}, {}]), y=np.arange(3))
    with pytest.raises(InputError, match="never unpickled"):
        load(Path("rows.npz").read_bytes())


@settings(max_examples=40)
@given(
    st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), ("|", ".")]),
    st.sampled_from(["{!r}", "{:.2f}", "{:,.4f}", "{:.6e}"]),
)
def test_numbers_come_back_as_they_were_written(tmp_path_factory, numbers, marks, style):
    written = [style.format(number) for number in [*numbers, 0.5]]
    shown = [text.translate(str.maketrans(".,", ",.")) if marks[1] == "," else text for text in written]
    path = tmp_path_factory.mktemp("numbers") / "table.csv"
    pd.DataFrame({"x": shown, "y": 1}).to_csv(path, sep=marks[0], index=False)
    found = TableValues(read_table(path, ["y"], ReadOptions()), ReadOptions()).numbers("x")
    assert found.tolist() == [float(text.replace(",", "")) for text in written]

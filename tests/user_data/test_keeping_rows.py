"""No row is lost without a word, and a column that is not used refuses no file."""

import csv
import decimal
import io
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from pyarrow import feather

from shiftsweep import InputError
from shiftsweep.sweeps.api.compare.in_memory import save_objects
from shiftsweep.sweeps.data.arrays import has_blocks
from shiftsweep.sweeps.data.reading import ReadOptions, read_table
from shiftsweep.sweeps.data.table import Table

STRAYS = ['"stopped early', 'cut was 2"', '"Great" value', 'a "b" c', '5" by 7" board', '"', '"a" or "b" then']
QUOTED = ["one\ntwo", 'say "hi"', "a, b", "first\n\nthird, and\tlast", "plain"]


def read(text, wanted=("y",), **options):
    Path("rows.txt").write_text(text, newline="")
    return read_table(Path("rows.txt"), wanted, ReadOptions(**options))


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_stray_quotation_marks_stay_in_their_cells_beside_quoted_ones(delimiter, place):
    for seed in range(12):
        random = np.random.default_rng(seed)
        count, share = random.choice([4, 30, 450]), random.choice([0.02, 0.5])
        notes = [random.choice(STRAYS + QUOTED) if random.random() < share else "fine" for _ in range(count)]
        written = [note if note in (*STRAYS, "fine") else '"' + note.replace('"', '""') + '"' for note in notes]
        rows = [["id", "y"], *([f"P{number}", random.choice(["good", "bad"])] for number in range(count))]
        lines = [[*row[:place], note, *row[place:]] for row, note in zip(rows, ["note", *written], strict=True)]
        table = read("".join(delimiter.join(cells) + "\n" for cells in lines))
        assert list(table.texts("id")) == [row[0] for row in rows[1:]]
        assert list(table.texts("note")) == notes


@pytest.mark.parametrize(
    ("text", "notes"),
    [
        ('x,note,y\n1,"12" pipe, steel",0\n2,"a, b" ,1\n', ['12" pipe, steel', "a, b"]),
        ('x\tnote\ty\n"1\t2"\t0\n3\tok\t1\n4\tok\t1\n', ['2"', "ok", "ok"]),
        ('"Survey" of 2024\nnote,y\nok,0\nok,1\n', ["ok", "ok"]),
        ('y,note\nyes,"a,\nb,\nc,\nd,\ne"\nno,ok\n', ["a,\nb,\nc,\nd,\ne", "ok"]),
        ('x,note,y\n1,"Elm St, 4\nSalem, OR",0\n2,ok,1\n', ["Elm St, 4\nSalem, OR", "ok"]),
        ('y,note\n1,"pipes\n2, each 3"" wide"\n0,ok\n', ['pipes\n2, each 3" wide', "ok"]),
        ('x,note,y\n1,"a,0\n2,b",1\n', ['"a', 'b"']),
    ],
)
def test_quotation_marks_that_could_be_read_in_two_ways(text, notes):
    assert list(read(text).texts("note")) == notes


def test_sentences_with_no_header_may_begin_with_a_stray_mark():
    table = read('"Wow, just wow\t1\nDull, and long\t0\nA 3" screen"\t0\nFine\t1\n', columns=("text", "y"))
    assert list(table.texts("y")) == ["1", "0", "0", "1"]
    assert table.notes == ["a quotation mark that encloses no cell is read as text, in line 1"]


def test_standard_csv_is_read_as_the_standard_library_reads_it():
    random = np.random.default_rng(0)
    for _ in range(40):
        rows = [[str(n), "".join(random.choice([*'ab,;"\n '], 6)) + "z", str(n % 2)] for n in range(8)]
        csv.writer(text := io.StringIO()).writerows([["x", "note", "y"], *rows])
        assert list(read(text.getvalue()).texts("note")) == [row[1].strip() for row in rows]


def save(rows, kind):
    if kind == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([cell or None for cell in row])
        book.save("rows")
    elif kind in ",\t":
        Path("rows").write_text("".join(kind.join(row) + "\n" for row in rows))
    elif kind == "npz":
        with Path("rows").open("wb") as file:
            np.savez(file, **dict(zip(rows[0], np.array(rows[1:]).T, strict=True)))
    else:
        getattr(pd.DataFrame(rows[1:], columns=rows[0]), f"to_{kind}")("rows")


@pytest.mark.parametrize("kind", [",", "\t", "xlsx", "parquet", "feather", "npz"])
@pytest.mark.parametrize("seed", range(3))
def test_each_row_is_used_or_counted_in_a_note(kind, seed):
    random, header = np.random.default_rng(seed), ["x", "site", "note", "y"]
    rows, has_layout = [], kind in (",", "\t", "xlsx")
    for number in range(300 if seed else 40):
        site = random.choice(["a", "b", "", f"small {number}"], p=[0.45, 0.45, 0.05, 0.05])
        label = random.choice(["yes", "no", "", "NA"], p=[0.4, 0.4, 0.1, 0.1])
        row = [str(number), site, random.choice(["ok", *STRAYS[: seed * 3]]), label]
        rows.append([row, [""] * 4, header if has_layout else row][random.choice(3, p=[0.9, 0.05, 0.05])])
    rows.append(["999", "a", "ok", "yes"])
    save([header, *rows], kind)
    data_set = Table(files="rows", target="y", env="site", small_envs="drop").load(None)
    reported = re.findall(r"(\d+) rows?\b|again in (\d+)", "; ".join(data_set.notes))
    usable = [float(row[0]) for row in rows if row[1] in ("a", "b") and row[3] in ("yes", "no")]
    assert list(data_set.columns["x"].values) == usable
    assert len(usable) + sum(int(count or repeats) for count, repeats in reported) == len(rows)


def test_an_empty_cell_of_a_single_column_is_noted_and_a_blank_line_is_not():
    assert read('y\n1\n""\n\n2\n').notes == ["1 row with no value at all left out, from line 3"]


# Its decimal mark is open, so the other columns are searched for fractions.
PLAIN = {"dose": ["1.250", "2.500", "3.750"], "y": [0, 1, 0]}
ODD_ARRAYS = {
    "list": pa.array([[1], [], None]),
    "record": pa.array([{"a": 1, "b": {"c": [2]}}] * 3),
    "map": pa.array([[("a", 1)]] * 3, pa.map_(pa.string(), pa.int8())),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 2, 2))),
    "bytes": pa.array([b"\xff\x00"] * 3),
    "far dates": pa.array([2**62] * 3, pa.timestamp("ms", "Mars/Olympus")),
    "durations": pa.array([2**62, None, 0], pa.duration("s")),
}
ODD_OBJECTS = [{}, {1: 2}, [1, "a"], {3}, object(), 1j, "\ud800", b"\xff", decimal.Decimal("inf"), 2**80, np.eye(2)]


def assert_runs_without(path, name, data_dir=None):
    data_set = Table(files=path, target="y", drop=name).load(data_dir)
    assert {key: list(column.values) for key, column in data_set.columns.items()} == {"dose": [1.25, 2.5, 3.75]}


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
@pytest.mark.parametrize("kind", ODD_ARRAYS)
def test_a_dropped_column_may_have_any_type(kind, write):
    for name in ("odd", "Unnamed: 0"):
        write(pa.table({name: ODD_ARRAYS[kind], **PLAIN}), "rows")
        assert_runs_without("rows", name)


@pytest.mark.parametrize("cell", ODD_OBJECTS, ids=lambda cell: type(cell).__name__)
def test_a_frames_dropped_column_may_hold_any_object(cell):
    frame = pd.DataFrame(PLAIN).assign(odd=pd.Series([cell, None, cell], dtype=object))
    assert_runs_without(save_objects(frame, {}, Path())[0][0], "odd", Path())


@pytest.mark.parametrize(
    "odd", [np.array([{}] * 3), np.ones((3, 2, 2)), np.ones((3, 2)), np.ones(5), np.array(1), np.ones(3, complex)]
)
def test_a_dropped_array_may_have_any_shape(odd):
    np.savez("rows.npz", odd=odd, **PLAIN)
    assert_runs_without("rows.npz", "odd")
    assert not has_blocks(Path("rows.npz"), ["Odd"])


def test_a_dropped_column_of_sas_may_have_impossible_dates():
    pyreadstat.write_xport(pd.DataFrame(PLAIN).assign(odd=1.9e9), "rows", variable_format={"odd": "DATE9."})
    assert_runs_without("rows", "odd")
    with pytest.raises(InputError, match="column 'odd': it has the format DATE9"):
        Table(files="rows", target="y").load(None)


@pytest.mark.parametrize("cell", ["word, " * 30_000, "a\0b"], ids=["long", "NUL"])
def test_a_dropped_cell_may_hold_any_text(cell):
    Path("rows.csv").write_text(pd.DataFrame(PLAIN).assign(odd="a b,").to_csv(index=False).replace("a b,", cell))
    assert_runs_without("rows.csv", "odd")

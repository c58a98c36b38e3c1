"""Excel and OpenDocument workbooks."""

import datetime
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown
from shiftsweep.sweeps.data.reading.layout import HEAD_ROWS, Row, assemble, filled_rows, find_header
from shiftsweep.sweeps.data.reading.options import ReadOptions, listed
from shiftsweep.sweeps.data.reading.raw_table import RawTable
from shiftsweep.sweeps.data.reading.text import key_of, quoted
from shiftsweep.sweeps.data.reading.workbooks.repeats import check_repeats
from shiftsweep.sweeps.data.reading.workbooks.stray_cells import without_gaps

_FRACTION_OR_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def read_workbook(path: Path, wanted: Collection[str], options: ReadOptions, usual_sheet: str | None) -> RawTable:
    typed_as_text: set[str] = set()
    check_repeats(path)
    compact, numbering = without_gaps(path) or (None, None)
    try:
        with compact or path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:

            def rows_of(name: str) -> Iterator[Row]:
                for number, row in _typed_rows(book, name):
                    yield numbering.restore(number) if numbering else number, [_text(c, typed_as_text) for c in row]

            name = _choose_sheet(path, book, rows_of, wanted, options, usual_sheet)
            others = [other for other in book.sheet_names if other != name]
            table = RawTable(f"{path}, sheet {name!r}" if others else str(path), np.zeros(0, np.int64))
            assemble(table, rows_of(name), wanted, listed(options.columns))
    except OverflowError as error:
        raise InputError(f"{path}: a cell is formatted as a duration, but is far too large for one") from error
    except CalamineError as error:
        raise InputError(f"{path}: not a workbook that can be read ({error}); unpack it if it is a zip") from error
    if others and options.sheet is None:
        table.notes.append(f"its other sheets are not read: {', '.join(map(quoted, others[:10]))}")
    table.typed_as_text = {key for key in table.cells if table.texts(key).isin(typed_as_text).any()}
    return table


def _choose_sheet(
    path: Path,
    book: CalamineWorkbook,
    rows_of: Callable[[str], Iterator[Row]],
    wanted: Collection[str],
    options: ReadOptions,
    usual: str | None,
) -> str:
    by_key = {key_of(name): name for name in reversed(book.sheet_names)}
    if options.sheet is not None:
        if key_of(str(options.sheet)) in by_key:
            return by_key[key_of(str(options.sheet))]
        raise InputError(f"{path}: {describe_unknown('sheet', str(options.sheet), book.sheet_names)}")
    shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    if len(shown) == 1:
        return shown[0]
    heads = {name: list(islice(filled_rows(rows_of(name)), HEAD_ROWS)) for name in shown}
    filled = [name for name, head in heads.items() if head]
    columns = listed(options.columns)
    found = [name for name in filled if find_header(heads[name], wanted, columns) is not None] or filled
    if usual is not None and by_key.get(key_of(usual)) in found:
        return by_key[key_of(usual)]
    if len(found) > 1:
        raise InputError(f"{path}: the table could be in any of the sheets {', '.join(map(repr, found))}; give --sheet")
    return (found or book.sheet_names)[0]


def _typed_rows(book: CalamineWorkbook, name: str) -> Iterator[tuple[int, list[Any]]]:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # In an OpenDocument workbook.
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows, (top, left) = sheet.to_python(), sheet.start or (0, 0)
    # A cell that is merged downwards, such as a site's name, is meant for each of its rows.
    for (first, column), (last, _) in merged:
        if first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return enumerate(rows, start=top + 1)


def _text(cell: object, typed_as_text: set[str]) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else repr(cell)
    if isinstance(cell, str) and _FRACTION_OR_THOUSANDS.fullmatch(cell):
        typed_as_text.add(cell)
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)

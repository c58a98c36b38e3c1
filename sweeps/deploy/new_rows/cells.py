"""Reading one column of new rows, so that its cells mean what they meant in training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from shiftsweep.errors import InputError
from shiftsweep.sweeps.data.columns import Column, read_column
from shiftsweep.sweeps.data.labelling.labels import read_as_written
from shiftsweep.sweeps.data.labelling.periods import read_calendar_dates
from shiftsweep.sweeps.data.preprocessing import ColumnEncoder
from shiftsweep.sweeps.data.reading import RawTable, ReadOptions
from shiftsweep.sweeps.data.reading.dates import looks_like_date, read_dates
from shiftsweep.sweeps.data.reading.numbers import Numbers
from shiftsweep.sweeps.data.reading.spellings import respell, zone_offsets
from shiftsweep.sweeps.data.reading.text import MISSING, key_of, quoted
from shiftsweep.sweeps.data.reading.values import CellError, TableValues
from shiftsweep.sweeps.deploy.model_file import ExportedModel
from shiftsweep.sweeps.deploy.new_rows.flags import Flag, are_few
from shiftsweep.wording import counted

Reader = Callable[[Sequence[TableValues], str], Column]

# So many times in a row are not all at midnight by chance.
_MIN_MIDNIGHTS = 3


class NewCells:
    """A few cells that cannot be read are taken as empty, and noted in `flags`. Many are an error."""

    def __init__(self, model: ExportedModel, table: RawTable, options: ReadOptions) -> None:
        self._model, self._options, self._usual = model, options, model.training.conventions
        # A copy, so that --copy still gives the cells as they are written.
        self._table = replace(table, cells=dict(table.cells))
        self.flags: list[Flag] = []

    def inputs(self, encoder: ColumnEncoder) -> Column:
        key = key_of(encoder.name)
        by_clock = self._usual.zones.get(key) == []
        column, file = self._read(key, partial(read_column, kind=encoder.kind, in_utc=not by_clock), is_input=True)
        if self._model.flags_rows:
            self._refuse_doubtful_form(file, key)
        if column.kind == "number" and column.is_missing.any():
            rows = np.flatnonzero(column.is_missing)
            sizes = pd.to_numeric(self._table.texts(key).iloc[rows].astype(object), errors="coerce")
            self.flags.append(Flag("", rows[np.isinf(sizes)], f"{column.name}: infinite, so taken as missing"))
        if column.kind == "date":
            self._flag_missing_times(encoder, column, key)
            return self._in_training_zone(column, key)
        return column

    def labels(self, key: str) -> Column:
        if self._model.target.is_numeric:
            return self._read(key, partial(read_column, kind="number"))[0]
        return self._read(key, partial(read_as_written, missing=MISSING))[0]

    def dates(self, key: str) -> Column:
        return self._read(key, read_calendar_dates)[0]

    def _read(self, key: str, read: Reader, is_input: bool = False) -> tuple[Column, TableValues]:
        table, errors, flags = self._table, list[CellError](), []
        if truths := self._usual.truths.get(key):
            table.cells[key] = respell(table, key, truths)
        while True:
            try:
                column = read([file := TableValues(table, self._options, self._usual)], key)
                break
            except CellError as error:
                errors.append(error)
                texts, faults = table.texts(key), sum(int(item.rows.sum()) for item in errors)
                filled = int((texts != "").sum()) + faults - int(error.rows.sum())
                if not error.rows.any() or not are_few(faults, filled, len(texts)):
                    raise errors[0] from None
                flags.append(_unreadable(table, key, error, is_input))
                table.cells[key] = pa.chunked_array([pa.array(texts.mask(error.rows, ""))])
        self.flags += flags
        return column, file

    def _refuse_doubtful_form(self, file: TableValues, key: str) -> None:
        """A few cells that are not written as in training may be faults, and must not turn the reading of the rest."""
        order, mark, options = self._usual.orders.get(key), self._usual.mark_of(key), self._options
        if order and not options.date_order and (found := file.found.orders.get(key, order)) != order:
            texts = self._table.texts(key)
            is_given = looks_like_date(texts)
            is_odd = is_given & np.isnan(read_dates(texts.where(is_given, "2000-01-01"), order))
            form, option = f"the order {order}", f"--date-order {found}"
        elif mark and (found := file.found.marks.get(key, mark)) not in (mark, options.decimal):
            numbers = Numbers(texts := self._table.texts(key))
            is_given = numbers.marked()
            is_odd = is_given & ~numbers.fits[mark]
            form, option = f"the decimal mark {mark!r}", f"--decimal {found}"
        else:
            return
        if is_odd.any() and are_few(int(is_odd.sum()), int(is_given.sum()), int(is_given.sum())):
            row = int(is_odd.argmax())
            raise InputError(
                f"{self._table.where(row, key)}: {quoted(texts[row])} does not have {form} of training, and would "
                f"change how the other cells are read; correct it, or give {option} if they are all written so"
            )

    def _flag_missing_times(self, encoder: ColumnEncoder, column: Column, key: str) -> None:
        # The medians of the day's sine and cosine are those of midnight if most training rows had no time.
        if not any(encoder.factor[-2:]) or encoder.fill[-2:] == (0, 1) or not (is_bare := column.values % 1 == 0).any():
            return
        if is_bare.sum() < max(_MIN_MIDNIGHTS, (~column.is_missing).sum()):
            is_bare &= ~self._table.texts(key).str.contains(":").to_numpy(bool)
        self._flag(column, is_bare, "has no time of day", "though training had times; midnight is assumed")

    def _in_training_zone(self, column: Column, key: str) -> Column:
        """Where training had zones, a time without one is in the commonest of them."""
        if not (zones := self._usual.zones.get(key)):
            return column
        is_bare = np.isnan(zone_offsets(self._table, key)) & ~column.is_missing
        if len(zones) > 1:
            self._flag(column, is_bare, "has no zone", f"and training had several; UTC{zones[0]:+g} is assumed")
        return replace(column, values=column.values - is_bare * zones[0] / 24)

    def _flag(self, column: Column, is_flagged: NDArray[np.bool_], fault: str, result: str) -> None:
        if len(rows := np.flatnonzero(is_flagged)):
            warning = f"{quoted(column.name)} {fault} in {len(rows):,} of the rows, {result}"
            self.flags.append(Flag(warning, rows, f"{column.name}: it {fault}"))


def _unreadable(table: RawTable, key: str, error: CellError, is_input: bool) -> Flag:
    rows = np.flatnonzero(error.rows)
    reasons = [f"{table.names[key]}: {quoted(text)} {error.cause}" for text in table.texts(key).iloc[rows]]
    lost = f"no {'prediction' if is_input else 'score'} for {counted(len(rows), 'row')}"
    return Flag(f"{lost}: {error}", rows, reasons, unreadable=is_input)

"""Months, quarters or years as the environments."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from shiftsweep.errors import InputError
from shiftsweep.sweeps.data.columns import Column, read_column
from shiftsweep.sweeps.data.reading.text import quoted
from shiftsweep.sweeps.data.reading.values import TableValues
from shiftsweep.sweeps.data.suspects.placeholders import find_placeholders
from shiftsweep.wording import as_argument

Period = Literal["month", "quarter", "year"]

_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def read_calendar_dates(files: Sequence[TableValues], key: str) -> Column:
    """Each in its own time zone. In UTC, midnight on the first could fall in the month before."""
    return read_column(files, key, "date", in_utc=False)


def group_by_period(dates: Column, period: Period) -> Column:
    """The levels are in the order of time."""
    months = (dates.values[~dates.is_missing] // 1).astype("datetime64[D]").astype("datetime64[M]").astype(int)
    starts, places = np.unique(months - months % _MONTHS[period], return_inverse=True)
    values = np.full(len(dates.values), -1)
    values[~dates.is_missing] = places
    return Column(dates.name, "category", values, [_name(start, period) for start in starts.tolist()])


def refuse_placeholders(dates: Column) -> None:
    """A period in the year 9999 would be the latest, and so the test."""
    if found := find_placeholders(dates):
        raise InputError(
            f"{quoted(dates.name)} has {' and '.join(found)}, which seems to stand for no date; give --missing "
            f"{as_argument([f'{dates.name}={day}' for day in found])} --small-envs drop"
        )


def _name(months_since_1970: int, period: Period) -> str:
    year, month = divmod(months_since_1970, 12)
    return str(1970 + year) + {"month": f"-{month + 1:02d}", "quarter": f"-Q{month // 3 + 1}", "year": ""}[period]

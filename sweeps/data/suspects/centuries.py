"""Which hundred years a column's two-digit years stand for."""

import re
from collections.abc import Collection
from datetime import date

import numpy as np

from shiftsweep.sweeps.data.reading.dates import LAST_YEAR
from shiftsweep.sweeps.data.reading.text import words_of

_PAST = re.compile(r"birth|\b(dob|dod|born|bday|death|died|hired?|founded|built)\b|geburt|naissance|nacimiento|nascita")
_FUTURE = re.compile(r"\b(exp|expir\w*|due|matur\w*|until|deadline|ends?|renew\w*)\b")
# New rows may lie a few years beyond those of training.
_ROOM = 5
# A year that has come. Today's would give the same files another spec every January.
_PRESENT = 2026
_NEIGHBOURS, _GAP = 3, 15


def find_last_year(name: str, short_years: Collection[int]) -> int | None:
    """None if the usual one does. Births are past, and a run of years is never torn a century apart."""
    is_past = bool(_PAST.search(words_of(name)))
    limit = date.today().year if is_past else LAST_YEAR
    years = np.sort([limit - (limit - year) % 100 for year in short_years])
    gaps = np.diff(years, append=years[-1])
    if years[0] + 100 - years[-1] <= _NEIGHBOURS and gaps.max() >= _GAP:
        years[gaps.argmax() + 1 :] -= 100
        years += 100 if not is_past and _FUTURE.search(words_of(name)) else 0
    elif not is_past:
        return None
    return last_year_around(name, int(years.min()), int(years.max()))


def last_year_around(name: str, first: int, last: int) -> int:
    """For a column whose years are known to run from `first` to `last`."""
    usual = max(last + _ROOM, _PRESENT if _PAST.search(words_of(name)) else LAST_YEAR)
    return max(last, min(usual, first + 99 - _ROOM))

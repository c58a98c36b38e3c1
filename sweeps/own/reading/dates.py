"""Dates, as days since 1970. Times with a zone are taken in UTC."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftsweep.sweeps.own.reading.raw_table import Texts

ORDERS = ("dmy", "mdy")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_TIME = r"(?:(?:,? +|T)\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?)?"
_YEAR_FIRST = r"[12]\d{3}[-/.]\d{1,2}[-/.]\d{1,2}"
_YEAR_LAST = r"(\d{1,2})([-/.]) ?(\d{1,2})[-/.] ?([12]\d{3}|\d\d)"
_IN_WORDS = (
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{1,2}}\.?[- ]?{_MONTH}|{_MONTH} \d{{1,2}}(?:st|nd|rd|th)?),?[- ]?(?:\d{{4}}|\d\d)"
)
_ANY = rf"(?i)(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_IN_WORDS}){_TIME}"


def looks_like_date(texts: Texts) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = texts.str.fullmatch(_ANY).to_numpy(bool)
    return found


def read_dates(texts: Texts, order: str) -> NDArray[np.float64]:
    """NaN where there is no such day."""
    start = rf"^{_YEAR_LAST}\b"
    year_first = texts
    for century, years in (("19", "69|[7-9][0-9]"), ("20", "[0-9][0-9]")):
        short = rf"^(\d{{1,2}}[-/.] ?\d{{1,2}}[-/.] ?)({years})\b"
        year_first = year_first.str.replace(short, rf"\g<1>{century}\2", regex=True)
    year_first = year_first.str.replace(start, r"\4-\3-\1" if order == "dmy" else r"\4-\1-\3", regex=True)
    dates = pd.to_datetime(year_first, format="ISO8601", utc=True, errors="coerce")
    days = _days(dates)
    # The slow, forgiving parser would swap an impossible month with the day, so it gets only sound dates.
    day_part = year_first.str.extract(rf"^({_YEAR_FIRST})", expand=False) if dates.isna().any() else None
    if day_part is not None:
        is_sound = day_part.isna() | pd.to_datetime(day_part, format="ISO8601", errors="coerce").notna()
        rest = (dates.isna() & is_sound).to_numpy(bool)
        days[rest] = _days(pd.to_datetime(year_first[rest], format="mixed", utc=True, errors="coerce"))
    return days


def has_dots(texts: Texts) -> bool:
    """Nobody writes the month first with dots."""
    return bool(texts.str.match(r"\d{1,2}\. ?\d{1,2}\.").any())


def _days(dates: "pd.Series[pd.Timestamp]") -> NDArray[np.float64]:
    moments = dates.dt.tz_localize(None).to_numpy("datetime64[ms]")
    days: NDArray[np.float64] = (moments - np.datetime64(0, "ms")) / np.timedelta64(1, "D")
    return days

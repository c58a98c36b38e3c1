"""Dates as days since 1970, and times of day as fractions of one. Times with a zone are taken in UTC."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftsweep.sweeps.data.reading.raw_table import Texts

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_CLOCK = r"(?:,? +|T)\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)?"
_ZONE = r"(?:z|utc|[-+]\d\d(?::?\d\d)?)"
_TIME = rf"(?:{_CLOCK} ?{_ZONE}?)?"
# With the years that databases write for "no end".
_YEAR = r"[12]\d{3}|3000|4712|9999"
_YEAR_FIRST = rf"(?:{_YEAR})[-/.]\d{{1,2}}[-/.]\d{{1,2}}"
_YEAR_LAST = rf"(\d{{1,2}})([-/.]) ?(\d{{1,2}})[-/.] ?({_YEAR}|\d\d)"
_WEEKDAY = r"(?:[a-z]{3,9},? )?"
_DAY_IN_WORDS = rf"{_WEEKDAY}(?:\d{{1,2}}\.?[- ]?{_MONTH},?[- ]?|{_MONTH} \d{{1,2}}(?:st|nd|rd|th)?(?:, ?|[- ]))"
_IN_WORDS = rf"{_DAY_IN_WORDS}(?:\d{{4}}|\d\d)"
_ANY = rf"(?i)(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_IN_WORDS}){_TIME}"
# More likely a version than a day.
_VERSION = r"(?:\d\.\d{1,2}|\d\d\.\d)\.\d\d"
_THREE_PAIRS = r"^(\d\d)([-/.])(\d\d)[-/.](\d\d)\b"

_TIME_OF_DAY = r"(?i)([01]?\d|2[0-3]|24)[:.]([0-5]\d)(?:[:.]([0-5]\d(?:\.\d+)?))? ?([ap]m)?"
# Each form that is a date only where one is expected, and how to write it in full.
_SHORT_FORMS = {
    r"^([12]\d{3})$": r"\1-01-01",
    r"^([12]\d{3})[-/](0[1-9]|1[0-2])$": r"\1-\2-01",
    rf"^({_YEAR})(0[1-9]|1[0-2])([0-3]\d)$": r"\1-\2-\3",
    r"^(.{6,}[ T]\d{1,2})\.(\d\d)\.(\d\d)$": r"\1:\2:\3",
}
_YEAR_AND_MONTH = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])$"
# The latest that two digits stand for, as in POSIX.
LAST_YEAR = 2068
_SERIAL_OF_1970 = 25_569
# Excel counts a 29 February 1900, so its numbers are true only from March on.
_SERIALS = (61, 2_958_466)
# From 1927 to 2119.
_RECENT_SERIALS = (10_000, 80_000)
_DATE_WORD = r"(birth|start|end|due)?date|datetime|timestamp|dt|dob|birthday|expiry|datum|fecha"
_DATE_NAME = re.compile(rf"(?i:(^|[\W_])({_DATE_WORD})($|[\W_\d])|^day$|datum$|(ed|en|rn)[_ ](at|on)$)|[a-z]Date")


def looks_like_date(texts: Texts) -> NDArray[np.bool_]:
    return (texts.str.fullmatch(_ANY) & ~texts.str.fullmatch(_VERSION)).to_numpy(bool)


def in_full(texts: Texts) -> Texts:
    for form, full in _SHORT_FORMS.items():
        texts = texts.str.replace(form, full, regex=True)
    return texts


def without_zones(texts: Texts) -> Texts:
    return texts.str.replace(rf"(?i)({_CLOCK}) ?{_ZONE}$", r"\1", regex=True)


def read_offsets(texts: Texts) -> NDArray[np.float64]:
    """The hours that each is ahead of UTC, or NaN if it names no zone."""
    zoned = rf"(?i)^.*{_CLOCK} ?({_ZONE})$"
    codes, zones = pd.factorize(texts.where(texts.str.match(zoned)).str.replace(zoned, r"\1", regex=True))
    digits = [zone.replace(":", "").ljust(5, "0") if zone[0] in "+-" else "+0000" for zone in zones]
    hours = [int(text[:3]) + int(text[0] + text[3:]) / 60 for text in digits]
    offsets: NDArray[np.float64] = np.array([*hours, np.nan])[codes]
    return offsets


def months_in_full(texts: Texts) -> Texts | None:
    """If all are the like of 202401."""
    is_month = texts.str.match(_YEAR_AND_MONTH)
    return texts.str.replace(_YEAR_AND_MONTH, r"\1-\2-01", regex=True) if is_month.all() else None


def read_serials(texts: Texts) -> NDArray[np.float64]:
    """NaN for a text that is no serial number of Excel's."""
    plain = texts.where(texts.str.fullmatch(r"[0-9]{2,7}(?:[.,][0-9]+)?")).str.replace(",", ".")
    numbers = plain.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    return np.where((numbers >= _SERIALS[0]) & (numbers < _SERIALS[1]), numbers - _SERIAL_OF_1970, np.nan)


def is_recent_serial(texts: Texts) -> NDArray[np.bool_]:
    """The last that there is, 31 December 9999, counts too."""
    serials = read_serials(texts) + _SERIAL_OF_1970
    return ((serials >= _RECENT_SERIALS[0]) & (serials < _RECENT_SERIALS[1])) | (serials >= _SERIALS[1] - 1)


def names_a_date(name: str) -> bool:
    return bool(_DATE_NAME.search(name))


def are_dates_in_disguise(texts: Texts, name: str) -> bool:
    """Plain numbers, as in 45296 or 20240105, count only under a name such as `visit_date`."""
    if texts.iloc[:1].str.fullmatch(r"[0-9]+(?:[.,][0-9]+)?").all():
        if not names_a_date(name) or texts.str.fullmatch(r"\d{4}").any():
            return False
        if is_recent_serial(texts).all():
            return True
    full = in_full(texts)
    return bool(looks_like_date(full).all()) and any(not np.isnan(read_dates(full, way)).any() for way in orders(full))


def is_time(texts: Texts) -> NDArray[np.bool_]:
    return texts.str.fullmatch(_TIME_OF_DAY).to_numpy(bool)


def look_like_times(texts: Texts) -> bool:
    """Not 18.30, which is a number, nor 1.10.20, which may be a version."""
    return bool(is_time(texts).all() and (texts.str.contains(":").all() or are_dotted_times(texts)))


def are_dotted_times(texts: Texts) -> bool:
    """10.11.12 is a date, unless it stands among the like of 18.00.00."""
    is_dotted = is_time(texts) & texts.str.fullmatch(r"\d\d?\.\d\d\.\d\d").to_numpy(bool)
    return bool(is_dotted.all() and np.isnan(read_dates(texts, "dmy")).any())


def read_times(texts: Texts) -> NDArray[np.float64]:
    parts = texts.astype(object).str.extract(_TIME_OF_DAY + "$")
    hours, minutes, seconds = (parts[place].astype(float).fillna(0).to_numpy() for place in range(3))
    half = parts[3].fillna("").astype(str).str.lower().to_numpy()
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    fractions: NDArray[np.float64] = (hours * 3600 + minutes * 60 + seconds) / 86_400
    return fractions


def orders(texts: Texts) -> list[str]:
    return ["dmy", "mdy", "ymd"] if texts.str.match(_THREE_PAIRS).all() else ["dmy", "mdy"]


def has_short_year(texts: Texts) -> NDArray[np.bool_]:
    return ~texts.str.replace(rf"(?i){_CLOCK}.*", "", regex=True).str.contains(r"\d{4}").to_numpy(bool)


def years_of(days: NDArray[np.float64]) -> NDArray[np.int64]:
    """The distinct ones."""
    return np.unique((days[~np.isnan(days)] // 1).astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970)


def read_dates(texts: Texts, order: str, last_year: int = LAST_YEAR) -> NDArray[np.float64]:
    """NaN where there is no such day."""
    start = rf"^{_YEAR_LAST}\b"
    year_first = texts.str.replace(_THREE_PAIRS, r"\3\2\4\2\1", regex=True) if order == "ymd" else texts
    early = "|".join(f"{year:02d}" for year in range(last_year % 100 + 1))
    for century, years in ((str(last_year // 100), early), (str(last_year // 100 - 1), "[0-9][0-9]")):
        short = rf"(?i)^(\d{{1,2}}[-/.] ?\d{{1,2}}[-/.] ?|{_DAY_IN_WORDS})({years})\b"
        # In two steps, since Python and Arrow share no way to write a digit after a group's number.
        year_first = year_first.str.replace(short, r"\1<century>\2", regex=True).str.replace("<century>", century)
    year_first = year_first.str.replace(start, r"\4-\3-\1" if order == "dmy" else r"\4-\1-\3", regex=True)
    dates = pd.to_datetime(year_first, format="ISO8601", utc=True, errors="coerce")
    days = _days(dates)
    # The slow, forgiving parser would swap an impossible month with the day, so it gets only sound dates.
    if dates.isna().any():
        day_part = year_first.str.extract(rf"^({_YEAR_FIRST})", expand=False)
        is_sound = day_part.isna() | pd.to_datetime(day_part, format="ISO8601", errors="coerce").notna()
        rest = (dates.isna() & is_sound).to_numpy(bool)
        days[rest] = _days(pd.to_datetime(year_first[rest], format="mixed", utc=True, errors="coerce"))
    return days


def has_dots(texts: Texts) -> bool:
    """Nobody writes the month first with dots."""
    return bool(texts.str.match(r"\d{1,2}\. ?\d{1,2}\.").any())


def as_days(timestamps: NDArray[np.datetime64]) -> NDArray[np.float64]:
    days: NDArray[np.float64] = (timestamps.astype("datetime64[ms]") - np.datetime64(0, "ms")) / np.timedelta64(1, "D")
    return days


def _days(dates: "pd.Series[pd.Timestamp]") -> NDArray[np.float64]:
    return as_days(dates.dt.tz_localize(None).to_numpy())

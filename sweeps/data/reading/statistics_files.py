"""The files of Stata, SPSS and SAS."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from shiftsweep.errors import InputError, one_line
from shiftsweep.extras import require_extra
from shiftsweep.sweeps.data.reading.raw_table import RawTable
from shiftsweep.sweeps.data.reading.text import quoted
from shiftsweep.sweeps.data.reading.typed_files import check_cells, frame_as_arrow, from_arrow

# A file's first bytes, and pyreadstat's function for it.
_PACKAGES = {
    "Stata": (rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta"),
    "SPSS": (rb"\$FL[23]", "read_sav"),
    "SAS": (rb"\x00{12}\xc2\xea\x81\x60", "read_sas7bdat"),
    "SAS transport": (rb"HEADER RECORD\*{7}LIB", "read_xport"),
}
# pyreadstat knows a display format only in some of its widths.
_DATE_AND_TIME_FORMAT = re.compile(r"(DATETIME|DATEAMPM|[EB]8601D[TNZ]|IS8601DT|NLDATM|MDYAMPM|YMDHMS)[\d.]*")
_DATE_FORMAT = re.compile(
    r"([AEJS]?DATE|(DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQ)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|[EB]8601DA|IS8601DA"
    r"|NLDATE|JULIAN|MOYR|QYR|WKYR)[\d.]*"
)
_STATA_DATE_FORMAT = re.compile(r"%-?(t[cdwmqh]|d).*")


def find_package(start: bytes) -> str | None:
    return next((name for name, (mark, _) in _PACKAGES.items() if re.match(mark, start)), None)


def read_statistics_file(path: Path, package: str, encoding: str | None) -> RawTable:
    require_extra("stata", f"{path}: reading a file of {package}")
    import pyreadstat

    read = getattr(pyreadstat, _PACKAGES[package][1])
    try:
        described = read(str(path), metadataonly=True, encoding=encoding)[1]
        check_cells(path, described.number_rows or 0, described.number_columns)
        formats = {name: shown or "" for name, shown in described.original_variable_types.items()}
        read_columns = partial(
            read,
            str(path),
            encoding=encoding,
            disable_datetime_conversion=package == "Stata",
            extra_date_formats=list(filter(_DATE_FORMAT.fullmatch, formats.values())),
            extra_datetime_formats=list(filter(_DATE_AND_TIME_FORMAT.fullmatch, formats.values())),
        )
        frame, unreadable = _read_sound_columns(read_columns, formats)
        # Only pandas knows Stata's weeks, months and quarters.
        if dated := [name for name, shown in formats.items() if _STATA_DATE_FORMAT.fullmatch(shown)]:
            frame[dated] = pd.read_stata(path, columns=dated, convert_categoricals=False)
    except InputError:
        raise
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        hint = "; give its --encoding" if "encod" in str(error) or isinstance(error, UnicodeError) else ""
        raise InputError(f"{path}: a {package} file that cannot be read ({one_line(error)}){hint}") from error
    notes = _apply_value_labels(frame, described.variable_value_labels)
    table = from_arrow(str(path), frame_as_arrow(frame), unreadable)
    table.notes += notes
    return table


def _read_sound_columns(read: Callable[..., Any], formats: dict[str, str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """And the faults of the others. pyreadstat gives up on a file if one date lies beyond the year 9999."""
    with suppress(OverflowError):
        return read()[0], {}
    faults = {}
    for name, shown in formats.items():
        if _DATE_FORMAT.fullmatch(shown) or _DATE_AND_TIME_FORMAT.fullmatch(shown):
            try:
                read(usecols=[name])
            except OverflowError:
                faults[name] = f"it has the format {shown}, but a value that is no day of the calendar"
    return read(usecols=[name for name in formats if name not in faults])[0], faults


def _apply_value_labels(frame: pd.DataFrame, labels: dict[str, dict[Any, str]]) -> list[str]:
    """A column with labels for only some values, such as 99 for a refusal, stays a column of numbers."""
    notes = []
    for name, by_value in labels.items():
        if name not in frame:
            continue
        values = frame[name].dropna()
        if values.isin(by_value).all():
            frame[name] = frame[name].map(by_value)
        elif used := [value for value in by_value if (values == value).any()]:
            code = f"{used[-1]:g}" if isinstance(used[-1], float) else used[-1]
            notes.append(
                f"{quoted(name)} has labels for only some values, such as {quoted(by_value[used[-1]])} for {code}, "
                "so its codes are read; give a code that means no value as --missing"
            )
    return notes

"""How a table is to be read: as its user says, and as a model's training files were."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Literal

from shiftsweep.errors import SettingError

# A spec reads a bare 2020 as a number, whether it names a column, a site or a value.
Name = str | int | float
Names = str | tuple[Name, ...]

_DELIMITER_WORDS = {"tab": "\t", "\\t": "\t", "space": " "}


def listed(names: Names | int) -> list[str]:
    return [str(names)] if isinstance(names, str | int) else [str(name) for name in names]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each is found from the file unless it is given. `columns` names those of a file with no header."""

    columns: Names = ()
    missing: Names = ()
    not_missing: Names = ()
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    last_year: Names | int = ()
    encoding: str | None = None
    sheet: Name | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise SettingError("delimiter", f"must be one character, `tab` or `space`, not {self.delimiter!r}")
        for given in listed(self.last_year):
            if not re.fullmatch(r"(19|20|21)\d\d", given.rpartition("=")[2].strip()):
                raise SettingError("last_year", f"must be a year from 1900 to 2199, or COLUMN=YEAR, not {given!r}")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, ValueError):
            raise SettingError("encoding", f"unknown encoding {self.encoding!r}; try cp1251 or shift_jis") from None

    @property
    def separator(self) -> str | None:
        return self.delimiter and _DELIMITER_WORDS.get(self.delimiter, self.delimiter)


@dataclass(frozen=True)
class Conventions:
    """How a model's training files were written, which settles what new rows leave open.

    `marks` are the decimal marks and `orders` the orders of the dates, by the columns' keys. `truths` say how
    false and true were written. `zones` has the hours by which a date's zones were ahead of UTC, the commonest first,
    and none if the times were those of the clock. `last_years` are the latest that two digits stand for, and `widths`
    the lengths of codes with leading zeros.
    """

    marks: dict[str, str] = field(default_factory=dict)
    orders: dict[str, str] = field(default_factory=dict)
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    truths: dict[str, tuple[str, str]] = field(default_factory=dict)
    zones: dict[str, list[float]] = field(default_factory=dict)
    last_years: dict[str, int] = field(default_factory=dict)
    widths: dict[str, int] = field(default_factory=dict)

    def mark_of(self, key: str) -> str | None:
        """A column that had only whole numbers goes with the others, if those agree."""
        every = set(self.marks.values())
        return self.marks.get(key) or (every.pop() if len(every) == 1 else None)

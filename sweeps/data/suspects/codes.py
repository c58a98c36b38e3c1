"""Codes that look like numbers: zip codes, lots such as 1E5, and ids with leading zeros or many digits."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from shiftsweep.sweeps.data.preprocessing import MAX_CATEGORIES
from shiftsweep.sweeps.data.reading.text import words_of
from shiftsweep.sweeps.data.reading.values import TableValues

_ALWAYS_A_CODE = re.compile(
    r"(.* )?(zip|zip ?code|post(al)? ?code|plz|fips|icd|sku|isbn|ean|upc|gtin|naics|(tele)?phone (number|no))( ?\d+)?"
)
_OFTEN_A_CODE = re.compile(r"(.* )?((?<!of )code|id|(lot|batch|account|part) (no|nr|number))|lot|batch|plate")
_INSTANT = re.compile(r"\b(time|timestamp|stamp|ts|date|datetime|epoch|at|ns|us)\b")
# Programs write 1e+05 or 1.2E6.
_WITH_AN_E = r"\d+[eE]\d+"
_NO_POWER_OF_TEN = r"\d\d+E\d+|\d[eE](3[1-9]|[4-9]\d|\d{3,})"


class Code(NamedTuple):
    """Unless it `is_plain`, the column may as well hold quantities."""

    example: str
    is_plain: bool


def find_code(files: Sequence[TableValues], key: str) -> Code | None:
    """For a column that would be read as numbers in at least one file."""
    name = words_of(files[0].table.names[key])
    is_always, is_often = bool(_ALWAYS_A_CODE.fullmatch(name)), bool(_OFTEN_A_CODE.fullmatch(name))
    if not (is_always or is_often) and all(file.is_typed(key) for file in files):
        return None
    kinds = {file.kind(key) for file in files} - {None}
    if "number" not in kinds or kinds - {"number", "category"}:
        return None
    texts = pd.concat([file.filled(key) for file in files]).drop_duplicates()
    if not texts.str.fullmatch(r"\d+(\.0)?|[0-9A-Za-z][0-9A-Za-z -]*").all() or texts.str.contains(r"\d[eE]-").any():
        return None
    if any(file.hidden_kind(key) for file in files):
        return None

    def first(pattern: str) -> str | None:
        return next(iter(texts[texts.str.fullmatch(pattern)]), None)

    is_repeated = 2 * len(texts) <= sum(len(file.table.lines) for file in files)
    # As categories, so few values lose nothing even if they are quantities.
    are_few = is_repeated and len(texts) <= MAX_CATEGORIES
    are_digits = texts.str.fullmatch(r"\d+(\.0)?").all()
    if is_always and len(texts) > 2:
        return Code(texts.iloc[0], True)
    if example := first(_WITH_AN_E):
        odd = first(_NO_POWER_OF_TEN) or first(r"\d+[A-DF-Z]\d+")
        return Code(odd or example, is_often or bool(odd))
    if example := first(r"\d{16,}"):
        return None if _INSTANT.search(name) else Code(example, bool(texts.str.fullmatch(r"\d{12,}").all()))
    if example := first(r"0\d{2,}"):
        is_padded = are_digits and texts.str.len().nunique() == 1 and not _INSTANT.search(name)
        return Code(example, (is_often and is_repeated) or (is_padded and are_few))
    return Code(texts.iloc[0], are_few) if is_often and is_repeated and len(texts) > 2 else None

"""Values such as -999 and 9999-12-31, which are written where there is none."""

import re

import numpy as np
from numpy.typing import NDArray

from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.dataset import DataSet

_USUAL_CODE = re.compile(r"-9|-?9+[6-9](\.9+)?|-?(8{3,}|7{3,})|-(77|88)")
_MIN_REPEATS = 3
_MIN_OTHER_VALUES = 5
_FAR_FUTURE = np.datetime64("2099-01-01").astype(int)
_ZERO_DAYS = np.array(["1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01"], "datetime64[D]").astype(int)
_GAP_IN_DAYS = 20 * 365


def find_placeholders(column: Column) -> dict[str, int]:
    """Each as --missing takes it, with its number of rows."""
    values = column.values[~column.is_missing]
    if column.kind not in ("number", "date") or not len(values):
        return {}
    distinct, counts = np.unique(values // 1 if column.kind == "date" else values, return_counts=True)
    if column.kind == "date":
        return {column.describe(distinct[place]): int(counts[place]) for place in _odd_days(distinct)}
    return {f"{distinct[place]:.15g}": int(counts[place]) for place in _odd_numbers(distinct, counts)}


def certain_placeholders(data_set: DataSet) -> list[str]:
    """Dates and negative codes, as --missing takes them. A 0 may be real, and 99999 may stand for "or more"."""
    return [
        f"{column.name}={value}"
        for column in (data_set.labels, *data_set.columns.values())
        if column.kind == "date" or (column.kind == "number" and (column.values <= -9).any())
        for value in find_placeholders(column)
        if column.kind == "date" or (value.startswith("-") and _USUAL_CODE.fullmatch(value))
    ]


def _odd_days(days: NDArray[np.float64]) -> list[int]:
    is_suspect = (days >= _FAR_FUTURE) | np.isin(days, _ZERO_DAYS)
    if is_suspect.all():
        return []
    first, last = days[~is_suspect][[0, -1]]
    return np.flatnonzero((days > last + _GAP_IN_DAYS) | (days < first - _GAP_IN_DAYS)).tolist()


def _odd_numbers(values: NDArray[np.float64], counts: NDArray[np.intp]) -> list[int]:
    """`values` are distinct and sorted. A code lies at one of their ends, apart from the rest."""
    usual = [bool(_USUAL_CODE.fullmatch(f"{value:.15g}")) for value in (*values[:4], *values[-4:])]
    half = len(usual) // 2
    start, end = [*usual[:half], False].index(False), len(values) - [*usual[: half - 1 : -1], False].index(False)
    if end - start < 2:
        return []
    low, high = values[start], values[end - 1]
    # Few values say little about the range that more of them would have.
    gap = (high - low) * (0.5 if end - start >= 20 else 3)
    found = [
        place
        for place in (*range(start), *range(end, len(values)))
        if not low - gap <= values[place] <= high + gap or (values[place] < 0 <= low and counts[place] > 1)
    ]
    rest = np.delete(np.arange(len(values)), found)
    if len(rest) > _MIN_OTHER_VALUES:
        found += [
            end
            for end, others in ((rest[0], rest[1:]), (rest[-1], rest[:-1]))
            if _is_apart(values, counts, end, others)
        ]
    return sorted(found)


def _is_apart(values: NDArray[np.float64], counts: NDArray[np.intp], place: int, others: NDArray[np.intp]) -> bool:
    value, low, high = values[place], values[others[0]], values[others[-1]]
    if value % 1 or counts[place] < (2 if value < -1 else _MIN_REPEATS):
        return False
    if value == 0:  # As a blood pressure of 0. Where most values are 0, they are real.
        return bool(len(others) >= 20 and low > (high - low) / 8 and counts[place] < counts[others].sum())
    if value < 0 <= low:
        return bool(value < -2 or (len(others) >= 20 and counts[place] >= counts.sum() / 100))
    return bool(max(low - value, value - high) > 3 * (high - low))

"""What is wrong with single rows, and how many may be wrong before the file is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shiftsweep.sweeps.data.columns import Rows

_FEW, _SMALL_SHARE = 5, 0.1


@dataclass(frozen=True)
class Flag:
    """`reasons` is one for all the `rows`, or one for each. Rows that are `unreadable` get no prediction."""

    warning: str
    rows: Rows
    reasons: str | Sequence[str] = ""
    unreadable: bool = False

    def among(self, places: Rows) -> "Flag":
        """For one that was found in the rows at these places."""
        return replace(self, rows=places[self.rows])


def are_few(faults: int, filled: int, rows: int) -> bool:
    """Whether they are single faults among the `filled` cells, and no sign that all are read wrongly."""
    return faults <= min(max(_FEW, _SMALL_SHARE * filled), rows / 2) and not 1 < faults == filled


def readable_rows(flags: Sequence[Flag], count: int) -> Rows:
    is_readable = np.ones(count, bool)
    for flag in flags:
        is_readable[flag.rows] &= not flag.unreadable
    return np.flatnonzero(is_readable)


def reasons_by_row(flags: Sequence[Flag], count: int) -> NDArray[np.object_]:
    texts = np.full(count, "", object)
    for flag in flags:
        texts[flag.rows[texts[flag.rows] != ""]] += "; "
        texts[flag.rows] += np.array(flag.reasons, object)
    return texts

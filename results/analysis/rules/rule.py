from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import NDArray

from shiftsweep.results.store.curves import Curves, Floats

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Pick:
    """`row` indexes the trial's curves. `fell_back`: no step was eligible, so it is the last one."""

    row: int
    merit: float
    fell_back: bool = False


@dataclass(frozen=True)
class Rule:
    """`score` gives each evaluation a merit, which is better when higher. The best `eligible` one is picked.

    With `needs_folds`, the merits are means over one further trial for each training environment, of which
    `score` is shown only the validation rows that it left out. `fallback` says why no step was eligible.
    """

    description: str
    score: Callable[[Curves], Floats]
    _: KW_ONLY
    eligible: Callable[[Curves], Flags] | None = None
    fallback: str = "without an eligible step"
    sees_test: bool = False
    needs_folds: bool = False
    needs_groups: bool = False
    for_ridges: bool = False

    def pick(self, curves: Curves) -> Pick:
        shown = curves if self.sees_test else curves.without_test()
        merits = self.score(shown)
        eligible = ~np.isnan(merits) & (self.eligible(shown) if self.eligible else True)
        if not eligible.any():
            return Pick(len(merits) - 1, float(merits[-1]), fell_back=self.eligible is not only_last)
        row = int(np.where(eligible, merits, -np.inf).argmax())
        return Pick(row, float(merits[row]))


def only_last(curves: Curves) -> Flags:
    flags: Flags = np.arange(len(curves.steps)) == len(curves.steps) - 1
    return flags

"""A mean over seeds, with its standard error."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Estimate:
    """`stderr` is NaN for a single seed."""

    mean: float = math.nan
    stderr: float = math.nan
    n_seeds: int = 0

    @classmethod
    def of(cls, values: Collection[float]) -> "Estimate":
        if not values:
            return cls()
        count, mean = len(values), fmean(values)
        spread = sum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(spread / (count - 1) / count) if count > 1 else math.nan, count)

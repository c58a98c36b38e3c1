"""The paired t-test of two methods over their shared seeds, widened by the luck of their searches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from shiftsweep.results.analysis.estimate import Estimate

ALPHA, POWER, MOST_SEEDS = 0.05, 0.8, 1000


@dataclass(frozen=True)
class Luck:
    """A variance that more seeds do not shrink, with the degrees of freedom of its estimate. NaN if it is unknown."""

    variance: float
    freedom: int


@dataclass(frozen=True)
class Difference:
    """`seed_variance` is that of one seed's difference."""

    mean: float
    seeds: int
    seed_variance: float
    lucks: Sequence[Luck] = ()

    @classmethod
    def of(cls, first: Mapping[int, float], second: Mapping[int, float], lucks: Sequence[Luck] = ()) -> "Difference":
        gaps = [value - second[seed] for seed, value in first.items() if seed in second]
        gap = Estimate.of(gaps) if gaps else Estimate()
        # Equal gaps differ by rounding alone, which is no measure of their noise.
        is_constant = gap.stderr <= 1e-9 * abs(gap.mean)
        return cls(gap.mean, len(gaps), 0.0 if is_constant else gap.stderr**2 * len(gaps), lucks)

    @property
    def can_be_tested(self) -> bool:
        return self.seeds > 1 and self.seed_variance + sum(luck.variance for luck in self.lucks) > 0

    @property
    def p_value(self) -> float:
        if not self.can_be_tested:
            return math.nan
        return max(float(2 * stats.t.sf(abs(self.mean) / error, freedom)) for error, freedom in self._errors())

    @property
    def interval(self) -> tuple[float, float]:
        if not self.can_be_tested:
            return math.nan, math.nan
        reach = max(float(stats.t.isf(ALPHA / 2, freedom) * error) for error, freedom in self._errors())
        return self.mean - reach, self.mean + reach

    def seeds_to_decide(self, alpha: float) -> int | None:
        """In all, for a test at `alpha` to find a true difference of this size four times in five."""
        counts = np.arange(self.seeds + 1, MOST_SEEDS + 1)
        error, freedom = self._error(counts)
        power = stats.nct.sf(stats.t.isf(alpha / 2, freedom), freedom, abs(self.mean) / error)
        return int(counts[power >= POWER][0]) if (power >= POWER).any() else None

    def _errors(self) -> list[tuple[float, float]]:
        """With the luck and without. It adds degrees of freedom too, and must never make a claim easier."""
        of_seeds = [((self.seed_variance / self.seeds) ** 0.5, self.seeds - 1)] if self.seed_variance else []
        return [self._error(self.seeds), *of_seeds]

    def _error(self, seeds: Any) -> tuple[Any, Any]:
        """The standard error, and its degrees of freedom by Welch and Satterthwaite."""
        parts = [(self.seed_variance / seeds, seeds - 1), *((luck.variance, luck.freedom) for luck in self.lucks)]
        variance = sum(part for part, _ in parts)
        return variance**0.5, variance**2 / sum(part**2 / freedom for part, freedom in parts)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false claim is at most the level that they are held to. NaN stays NaN.

    >>> [round(value, 2) for value in holm([0.01, 0.04, 0.03])]
    [0.03, 0.06, 0.06]
    """
    order = sorted((index for index, value in enumerate(p_values) if not math.isnan(value)), key=p_values.__getitem__)
    adjusted, highest = [math.nan] * len(p_values), 0.0
    for rank, index in enumerate(order):
        adjusted[index] = highest = min(1.0, max(highest, (len(order) - rank) * p_values[index]))
    return adjusted

"""The paired t-test of two methods over their shared seeds, widened by the noise that seeds do not show."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy  # Its parts are slow to import, and this loads each at its first use.

from shiftsweep.results.analysis.summary import Estimate

ALPHA, POWER, MOST_SEEDS = 0.05, 0.8, 1000
_SMALLEST_P = 1e-12
# Per degree of freedom of a pair's own, up to two. With more, a few noisy methods among steady ones win too often.
_BORROWED_FREEDOM = 0.6
# A pair that is steadier than the others by more than this factor is not so by chance.
_MOST_INFLATION = 16


@dataclass(frozen=True)
class Variance:
    """An estimate of a variance, and its degrees of freedom."""

    value: float = 0.0
    freedom: float = math.inf

    @classmethod
    def total(cls, parts: Iterable["Variance"]) -> "Variance":
        """Of a sum of independent errors, with the degrees of freedom of Welch and Satterthwaite."""
        listed = list(parts)
        value, doubt = sum(part.value for part in listed), sum(part.value**2 / part.freedom for part in listed)
        return cls(value, value**2 / doubt if doubt else math.inf)


@dataclass(frozen=True)
class Difference:
    """The mean difference of two methods' scores, and three sources of its noise.

    `seed_variance` is that of one seed's difference. More seeds do not shrink the other two: the `search_variance`, of
    where the methods' searches ended, and the `row_variance`, of which rows are in the test.
    """

    mean: float
    seeds: int
    seed_variance: float
    search_variance: Variance = Variance()
    row_variance: float = 0.0
    borrowed_freedom: float = 0.0

    @classmethod
    def of(cls, first: Mapping[int, float], second: Mapping[int, float]) -> "Difference":
        gaps = [value - second[seed] for seed, value in first.items() if seed in second]
        gap = Estimate.of(gaps)
        # Equal gaps differ by rounding alone, which is no measure of their noise.
        is_constant = gap.stderr <= 1e-9 * abs(gap.mean)
        return cls(gap.mean, len(gaps), 0.0 if is_constant else gap.stderr**2 * len(gaps))

    @property
    def p_value(self) -> float:
        """Two-sided: the level at which the margin equals the difference."""
        size = abs(self.mean)
        if not self.search_variance.value and not self.row_variance:
            freedom = self.seeds - 1 + self.borrowed_freedom
            return float(2 * scipy.special.stdtr(freedom, -size / math.sqrt(self.seed_variance / self.seeds)))
        if self.margin(_SMALLEST_P) <= size:
            return _SMALLEST_P
        if self.margin(1) >= size:  # A tie. In older SciPy this margin is not quite zero.
            return 1.0
        log_p = scipy.optimize.brentq(lambda log_p: self.margin(math.exp(log_p)) - size, math.log(_SMALLEST_P), 0)
        return math.exp(log_p)

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.margin(ALPHA), self.mean + self.margin(ALPHA)

    def margin(self, alpha: float) -> float:
        """The smallest difference that a two-sided test at the level `alpha` would find."""
        return float(self._margin(alpha, self.seeds))

    def seeds_to_decide(self, alpha: float) -> int | None:
        """In all, for a test at `alpha` to find a true difference of this size four times in five."""
        counts = np.arange(self.seeds + 1, MOST_SEEDS + 1)
        enough = counts[self._margin(alpha, counts) + self._margin(2 * (1 - POWER), counts) <= abs(self.mean)]
        return int(enough[0]) if len(enough) else None

    def moderated(self, usual_variance: float, methods: int) -> "Difference":
        """With the seeds' variance moved towards what is usual among the pairs of so many `methods`, but never lowered.

        A correction for many tests of few seeds mostly guards against a pair that looks steady by chance, which the
        other pairs show up. This is a moderated t-test, whose prior has a fixed and small weight.
        """
        own = self.seeds - 1
        borrowed = _BORROWED_FREEDOM * min(own, 2) * (methods - 2) / methods
        blend = (own * self.seed_variance + borrowed * usual_variance) / (own + borrowed)
        variance = min(max(self.seed_variance, blend), _MOST_INFLATION * self.seed_variance)
        return replace(self, seed_variance=variance, borrowed_freedom=borrowed)

    def _margin(self, alpha: float, seeds: Any) -> Any:
        """Banerjee's: √(Σ t²·variance), where each part has the t quantile of its own degrees of freedom.

        Welch's pooled degrees of freedom would let a further source of noise make a claim easier.
        """
        parts = [
            (self.seed_variance / seeds, seeds - 1 + self.borrowed_freedom),
            (self.search_variance.value, self.search_variance.freedom),
            (self.row_variance, math.inf),
        ]
        return sum(scipy.special.stdtrit(freedom, alpha / 2) ** 2 * variance for variance, freedom in parts) ** 0.5


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false claim is at most the level that they are held to.

    >>> [round(value, 2) for value in holm([0.01, 0.04, 0.03])]
    [0.03, 0.06, 0.06]
    """
    adjusted, highest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[index]))
    return adjusted

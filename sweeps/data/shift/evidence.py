"""When a difference is reported: chance must not explain it, and it must be large enough to matter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

Values = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]

# Of each question, shared among its tests by Bonferroni's correction.
FALSE_ALARM_RATE = 0.005
# Without a shift, the estimates scattered by up to this multiple of the error that independent rows would give.
_CROSS_FITTING = 1.35


@dataclass(frozen=True)
class Effect:
    value: float
    error: float

    def __sub__(self, other: "Effect") -> "Effect":
        """For independent estimates."""
        return Effect(self.value - other.value, float(np.hypot(self.error, other.error)))

    def cross_fitted(self) -> "Effect":
        """Each fold trains the other's model, so the folds err together, which up to doubles the variance."""
        return Effect(self.value, self.error * _CROSS_FITTING)

    def is_clear(self, tests: int, smallest: float) -> bool:
        return bool(abs(self.value) >= max(smallest, critical_value(tests) * self.error))


def critical_value(tests: int) -> float:
    return float(-special.ndtri(FALSE_ALARM_RATE / (2 * tests)))


def weighted_mean(values: Values, weights: Values) -> Effect:
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return Effect(mean, float(np.linalg.norm(shares * (values - mean))))


def pooled(effects: list[Effect]) -> Effect:
    """The mean of independent estimates, each weighted by its precision."""
    precisions = np.array([effect.error**-2 for effect in effects])
    return Effect(float(np.average([effect.value for effect in effects], weights=precisions)), precisions.sum() ** -0.5)


def auroc_over_chance(scores: Values, is_positive: Flags) -> Effect:
    """AUROC − 0.5, with the standard error that it has when the scores are unrelated to the classes."""
    ranks, positives, negatives = stats.rankdata(scores), int(is_positive.sum()), int((~is_positive).sum())
    value = (ranks[is_positive].mean() - ranks.mean()) / negatives
    return Effect(float(value), float(np.sqrt((len(scores) + 1) / (12 * positives * negatives))))

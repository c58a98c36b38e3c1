"""When a difference is reported: chance must not explain it, and it must be large enough to matter."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from shiftsweep.sweeps.data.columns import Rows

Values = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]

# Of each question, shared among its tests by Bonferroni's correction.
FALSE_ALARM_RATE = 0.005
# Without a shift, the estimates scattered by up to this multiple of the error that independent rows would give.
_CROSS_FITTING = 1.35


@dataclass(frozen=True)
class Effect:
    """`freedom` is the degrees of freedom of an error that is estimated from clusters, which may be few."""

    value: float
    error: float
    freedom: float = np.inf

    def __sub__(self, other: "Effect") -> "Effect":
        """For independent estimates."""
        return _weighted_sum([self, other], np.array([1.0, -1.0]))

    def cross_fitted(self) -> "Effect":
        """Each fold trains the other's model, so the folds err together, which up to doubles the variance."""
        return replace(self, error=self.error * _CROSS_FITTING)

    def is_clear(self, tests: int, smallest: float) -> bool:
        critical = -special.stdtrit(min(self.freedom, 1e9), FALSE_ALARM_RATE / (2 * tests))
        return bool(abs(self.value) >= max(smallest, critical * self.error))


def design_effect(weights: Values, values: Values, clusters: Rows) -> float:
    """How many times the variance of `weights` @ `values` is that of independent rows (Moulton 1986).

    It takes one correlation within all clusters, so it holds up where a site has few of them.
    """
    sizes, centred = np.bincount(clusters), values - values.mean()
    if not (is_repeated := sizes > 1).any() or not centred.any():
        return 1.0
    products = (np.bincount(clusters, centred) ** 2 - np.bincount(clusters, centred**2))[is_repeated]
    correlation = (products / (sizes[is_repeated] - 1)).sum() / sizes[is_repeated].sum() / centred.var()
    growth = np.square(np.bincount(clusters, weights)).sum() / (weights @ weights) - 1
    return float(1 + np.clip(correlation, 0, 1) * max(growth, 0))


def robust_error(terms: Values, clusters: Rows) -> float:
    """Of the sum of `terms`: the larger of the errors by row and by cluster."""
    return max(float(np.linalg.norm(parts)) for parts in (terms, np.bincount(clusters, terms)))


def freedom_of(weights: Values, clusters: Rows, fitted: int) -> float:
    """Kish's number of the clusters that `weights` rest on, less the number of values `fitted`."""
    if np.bincount(clusters).max() == 1:
        return np.inf
    shares = np.bincount(clusters, weights**2) / (weights @ weights)
    return max(1.0, 1 / float(shares @ shares) - fitted)


def weighted_mean(values: Values, weights: Values, clusters: Rows) -> Effect:
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return Effect(mean, robust_error(shares * (values - mean), clusters), freedom_of(shares, clusters, 1))


def pooled(effects: list[Effect]) -> Effect:
    """The mean of independent estimates, each weighted by its precision."""
    precisions = np.array([effect.error**-2 for effect in effects])
    return _weighted_sum(effects, precisions / precisions.sum())


def _weighted_sum(effects: list[Effect], weights: Values) -> Effect:
    """With Welch and Satterthwaite's degrees of freedom."""
    values, errors, freedoms = np.array([(effect.value, effect.error, effect.freedom) for effect in effects]).T
    variances = (weights * errors) ** 2
    doubt = (variances**2 / freedoms).sum()
    freedom = float(variances.sum() ** 2 / doubt) if doubt else np.inf
    return Effect(float(weights @ values), float(np.sqrt(variances.sum())), freedom)


def auroc_over_chance(scores: Values, is_positive: Flags, clusters: Rows) -> Effect:
    """AUROC − 0.5, with the standard error that it has when the scores are unrelated to the classes."""
    ranks, positives, negatives = stats.rankdata(scores), int(is_positive.sum()), int((~is_positive).sum())
    value = (ranks[is_positive].mean() - ranks.mean()) / negatives
    growth = design_effect(is_positive - is_positive.mean(), ranks, clusters)
    return Effect(float(value), float(np.sqrt(growth * (len(scores) + 1) / (12 * positives * negatives))))

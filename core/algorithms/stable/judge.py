"""Whether the errors of a model of some columns differ between the training environments.

The model is additive, so it takes milliseconds to fit, and each column has a term of its own to blame.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = frozenset[int]

# The clipped range of a number, with the two points at which its term may bend.
_QUANTILES = (0.002, 1 / 3, 2 / 3, 0.998)
_MAX_COLUMNS, _MAX_FEATURES, _ROWS_PER_FEATURE = 48, 200, 5
_RIDGE, _LEVEL_OF_USE, _FOLDS = 3.0, 0.05, 3


@dataclass(frozen=True)
class Verdict:
    """All sizes are deviances. `explained` is the model's gain over a constant, and `merit` that less its overfit.

    Each of the `tests` gives a chi-squared statistic with `freedom` degrees. `statistic` is the largest, and
    `instability` the largest gain from letting the environments differ, beyond chance, as a share of `scale`.
    That is `explained`, or what is left to explain of the classes if that is less.
    `suspects` are the columns, the most to blame first.
    """

    columns: Columns
    explained: float
    merit: float
    scale: float
    statistic: float
    freedom: int
    tests: int
    instability: float
    suspects: tuple[int, ...]

    @property
    def p_value(self) -> float:
        return self.chance_of(self.statistic)

    def chance_of(self, statistic: float) -> float:
        """At most this often would one of the tests reach `statistic`, were the columns stable."""
        from scipy.special import chdtrc

        return min(1.0, self.tests * float(chdtrc(self.freedom, statistic)))


class Judge:
    """`targets` has a column for each class or output. The rows are sorted by site, and then by subject."""

    def __init__(self, columns: list[Array], targets: Array, has_classes: bool, sites: Array, subjects: Array) -> None:
        self._columns, self._features = columns, [_features(column) for column in columns]
        self._targets, self._has_classes, self._sites = targets, has_classes, sites
        self._site_starts = np.flatnonzero(np.diff(sites, prepend=-1))
        self._subject_starts = np.flatnonzero(np.diff(subjects, prepend=-1) | np.diff(sites, prepend=-1))
        self._first_subjects = np.searchsorted(self._subject_starts, self._site_starts)
        self._rows_per_subject = len(sites) / len(self._subject_starts)
        self._centred = targets - targets.mean(axis=0)
        self._verdicts: dict[Columns, Verdict] = {}

    def shortlist(self, columns: Columns) -> Columns:
        """As many as the model can take, of those that say most about the target by themselves."""
        room, kept = min(_MAX_FEATURES, len(self._sites) / _ROWS_PER_FEATURE), list[int]()
        for column in self._ranking:
            if column in columns and 0 < (width := self._features[column].shape[1]) <= room:
                room -= width
                kept.append(column)
        return frozenset(kept[:_MAX_COLUMNS])

    def verdict(self, columns: Columns) -> Verdict:
        """It is on those of their shortlist that are of use, as others would hide an instability by overfitting."""
        shortlist = self.shortlist(columns)
        if shortlist not in self._verdicts:
            useful = self._useful(shortlist)
            self._verdicts[shortlist] = self._verdicts[useful] = self._verdicts.get(useful) or self._judge(useful)
        return self._verdicts[shortlist]

    def verdict_with_trees(self, columns: Columns) -> Verdict:
        """The same tests, once boosted trees have taken what they can from the errors, out of fold.

        Where the sites' inputs differ, an interaction that the additive model lacks looks like an instability.
        """
        from sklearn.ensemble import HistGradientBoostingRegressor
        from sklearn.model_selection import PredefinedSplit, cross_val_predict

        useful = self.verdict(columns).columns
        features = self._stacked(useful)[0]
        weights, bias = self._fit(features)
        residuals = self._errors(features @ weights + bias).residuals[:, int(self._has_classes) :]
        inputs = np.hstack([self._columns[column] for column in sorted(self.shortlist(columns))])
        folds = PredefinedSplit(np.searchsorted(self._subject_starts, np.arange(len(inputs)), "right") % _FOLDS)
        trees = HistGradientBoostingRegressor(learning_rate=0.2, max_iter=40, max_depth=6, max_bins=32, random_state=0)
        found = [cross_val_predict(trees, inputs, own, cv=folds) for own in residuals.T]
        extended = np.hstack([features, _features(np.column_stack(found))])
        weights, bias = self._fit(extended)
        return self._judge(useful, extended @ weights + bias)

    def _useful(self, columns: Columns) -> Columns:
        """Without those that add no more than the luckiest of all columns would by chance, by least squares."""
        from scipy.special import chdtrc

        features, owners = self._stacked(columns)
        inverse, products = np.linalg.inv(_gram(features)), features.T @ self._centred
        outputs = self._targets.shape[1] - self._has_classes
        left = np.square(self._centred).sum() - (inverse @ products * products).sum()
        variance = max(left, 1e-9) / (len(features) - len(owners)) / outputs

        def chance(column: int) -> float:
            own = np.flatnonzero(owners == column)
            weights = inverse[own] @ products
            gain = (weights * np.linalg.solve(inverse[np.ix_(own, own)], weights)).sum()
            return float(chdtrc(len(own) * outputs, gain / variance))

        for column in sorted(sorted(columns), key=chance, reverse=True):
            if len(columns) > 1 and chance(column) > _LEVEL_OF_USE / len(self._features):
                own = np.flatnonzero(owners == column)
                inverse -= inverse[:, own] @ np.linalg.solve(inverse[np.ix_(own, own)], inverse[own])
                columns -= {column}
        return columns

    @cached_property
    def _ranking(self) -> list[int]:
        chance = np.square(self._centred).sum()
        gains = [np.square(own.T @ self._centred).sum() - own.shape[1] * chance for own in self._features]
        return sorted(range(len(gains)), key=lambda column: -gains[column])

    def _stacked(self, columns: Columns) -> tuple[Array, Array]:
        parts = [self._features[column] for column in sorted(columns)]
        return np.hstack(parts, dtype=float), np.repeat(sorted(columns), [part.shape[1] for part in parts])

    def _judge(self, columns: Columns, given_outputs: Array | None = None) -> Verdict:
        features, owners = self._stacked(columns)
        weights, bias = self._fit(features)
        terms = [self._features[column] @ weights[owners == column] for column in sorted(columns)]
        outputs = features @ weights + bias if given_outputs is None else given_outputs
        pooled, by_site = self._errors(outputs), self._errors(outputs + self._site_offsets(outputs))
        gains, statistics = np.array([self._slope_test(term, by_site) for term in [*terms, outputs]]).T
        gain, statistic, excess = self._level_test(pooled)
        blame = statistics[:-1]
        if statistic > statistics.max():  # Then the columns to blame are those that push the sites the wrong way.
            blame = np.array([-(excess * self._site_sums(pooled.weights * term)).sum() for term in terms])
        constant = np.log(self._targets.mean(axis=0)) if self._has_classes else self._targets.mean(axis=0)
        explained = max(self._deviance(constant + 0 * outputs) - self._deviance(outputs), 1e-9)
        scale = min(explained, self._deviance(outputs)) if self._has_classes else explained
        freedom, size = len(self._site_starts) - 1, len(owners) * (outputs.shape[1] - self._has_classes)
        return Verdict(
            columns,
            explained,
            merit=explained - 2 * size * self._rows_per_subject,
            scale=scale,
            statistic=max(statistic, statistics.max()),
            freedom=freedom,
            tests=len(statistics) + 1,
            instability=max(0, max(gain, gains.max()) - freedom) / scale,
            suspects=tuple(np.array(sorted(columns))[np.argsort(-blame)].tolist()),
        )

    def _fit(self, features: Array) -> tuple[Array, Array]:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        if not self._has_classes:
            return np.linalg.solve(_gram(features), features.T @ self._centred), self._targets.mean(axis=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            fitted = LogisticRegression(C=1 / _RIDGE, tol=3e-4).fit(features, self._targets.argmax(axis=1))
        missing = self._targets.shape[1] - len(fitted.intercept_)  # Two classes have one logit.
        return np.pad(fitted.coef_.T, ((0, 0), (missing, 0))), np.pad(fitted.intercept_, (missing, 0))

    def _errors(self, outputs: Array) -> "_Errors":
        if not self._has_classes:
            residuals = self._targets - outputs
            precision = 1 / np.square(residuals).mean(axis=0).clip(1e-9)
            return _Errors(residuals * precision, np.broadcast_to(precision, outputs.shape), None)
        odds = np.exp(np.asfortranarray(outputs) - np.asfortranarray(outputs).max(axis=1, keepdims=True))
        chances = odds / odds.sum(axis=1, keepdims=True)
        return _Errors(self._targets - chances, chances * (1 - chances) + 1e-9, chances)

    def _deviance(self, outputs: Array) -> float:
        errors = self._errors(outputs)
        if errors.chances is None:
            return -float(np.log(errors.weights).sum())
        return -2 * float(np.log((errors.chances * self._targets).sum(axis=1).clip(1e-12)).sum())

    def _site_offsets(self, outputs: Array) -> Array:
        """Each site's best intercept, by Newton's method. The classes' steps are halved, as they add up."""
        offsets = np.zeros_like(outputs)
        for _ in range(6 if self._has_classes else 1):
            errors = self._errors(outputs + offsets)
            step = self._site_sums(errors.residuals) / (self._site_sums(errors.weights) + self._has_classes)
            offsets += (step.clip(-2, 2) / 2 if self._has_classes else step)[self._sites]
        return offsets

    def _slope_test(self, term: Array, errors: "_Errors") -> tuple[float, float]:
        """Whether the sites would scale `term` differently: the gain from that, and its test statistic."""
        means = self._site_sums(errors.weights * term) / self._site_sums(errors.weights)
        term = np.asfortranarray(term - means[self._sites])
        scores, information = (errors.residuals * term).sum(axis=1), errors.variance_of(term) + 1e-12
        scores -= information * scores.sum() / information.sum()
        squares, expected = np.square(self._site_sums(scores)), self._site_sums(information)
        return float((squares / expected).sum()), float((squares / self._variance(scores, expected)).sum())

    def _level_test(self, errors: "_Errors") -> tuple[float, float, Array]:
        """A site may be above its predictions by as much as it is above the other sites, as class rates differ."""
        sums, expected = self._site_sums(errors.residuals), self._site_sums(errors.weights)
        allowed = self._site_sums(self._centred if self._has_classes else self._centred * errors.weights)
        excess = sums - sums.clip(np.minimum(allowed, 0), np.maximum(allowed, 0))
        gain = np.square(excess) / expected
        statistic = np.square(excess) / self._variance(errors.residuals, expected)
        return float(gain.sum(axis=0).max()), float(statistic.sum(axis=0).max()), excess / expected

    def _variance(self, scores: Array, expected: Array) -> Array:
        """Of each site's sum. Measured over subjects, but at least the model's, as rare errors may be absent."""
        by_subject = np.square(np.add.reduceat(scores, self._subject_starts))
        return np.asarray(np.maximum(np.add.reduceat(by_subject, self._first_subjects), expected))

    def _site_sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self._site_starts)


@dataclass(frozen=True)
class _Errors:
    """For each output, the first derivative of the log-likelihood, and minus the second."""

    residuals: Array
    weights: Array
    chances: Array | None

    def variance_of(self, term: Array) -> Array:
        """Of each row's residuals times `term`, if the model is right."""
        if self.chances is None:
            return np.asarray((self.weights * term**2).sum(axis=1))
        weighted = self.chances * term
        return np.asarray((weighted * term).sum(axis=1) - weighted.sum(axis=1) ** 2).clip(0)


def _gram(features: Array) -> Array:
    return np.asarray(features.T @ features + _RIDGE * np.eye(features.shape[1]))


def _features(inputs: Array) -> Array:
    """For one column's inputs: uncorrelated features with variance 1, in which a number is piecewise linear."""
    parts = []
    for values in inputs.T.astype(float):
        low, *knots, high = np.sort(values)[(np.array(_QUANTILES) * len(values)).astype(int)]
        parts += [values.clip(start, high) for start in sorted({low, *knots} - {high})]
    centred = np.array(parts).reshape(-1, len(inputs))
    centred -= centred.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(centred @ centred.T / len(inputs))
    is_kept = variances > 1e-6 * variances.max(initial=0)
    return np.asarray(((axes[:, is_kept] / np.sqrt(variances[is_kept])).T @ centred).T, dtype=np.float32)

"""Which columns relate differently to the target at some site.

A column is unstable if two tests agree on a site. Each covers a case in which the other would raise a false alarm:

- Its slope, taken alone, differs there. New class rates leave that slope as it is, and so does a shortcut in another
  column, but different inputs can change it.
- The site still says something about the target along this column, given all inputs. Different inputs cannot cause
  that.
"""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from shiftsweep.results.analysis.shift.findings import Relation
from shiftsweep.sweeps.data.columns import Column, Rows
from shiftsweep.sweeps.data.shift.evidence import Effect, Values, design_effect, freedom_of, pooled, robust_error
from shiftsweep.sweeps.data.shift.extract import Extract
from shiftsweep.sweeps.data.shift.inputs import SiteClassifier

# In standard deviations.
_SMALLEST_CHANGE, _SMALLEST_SLOPE, _SMALLEST_LEVEL = 0.1, 0.05, 0.1
_MIN_VARYING_ROWS = 5
_MAX_CATEGORIES = 12
_CURVATURE = "far from its median"


class RelationTests:
    """`predictions` are those of trees trained on all sites."""

    def __init__(self, extract: Extract, classifiers: list[SiteClassifier], predictions: Values) -> None:
        self._extract, self._classifiers = extract, classifiers
        self._residuals = (extract.outcomes - predictions) / np.maximum(extract.outcomes.std(axis=0), 1e-9)
        # How far a prediction moves when the site adds a constant to its log-odds, or to its value.
        self._responses = predictions * (1 - predictions) + 1e-9 if extract.classes else np.ones_like(predictions)
        self._class_sizes = np.bincount(extract.labels)
        self._site_tests = len(classifiers) * extract.outcomes.shape[1]

    def level_differs(self, site: int) -> bool:
        everywhere = np.ones(len(self._residuals))
        return self._classifiers[site].overlaps and any(
            self._given_inputs(site, outcome, everywhere).is_clear(self._site_tests, _SMALLEST_LEVEL)
            for outcome in range(self._residuals.shape[1])
        )

    def changing_columns(self) -> list[Relation]:
        """The unstable ones first, then slopes before curvatures, and then by the size of the change."""
        found = []
        for column in self._extract.columns:
            aspects = dict(_aspects(column))
            tests = len(self._extract.columns) * len(aspects) * self._site_tests
            changes = [
                change
                for aspect, values in aspects.items()
                for outcome in range(self._residuals.shape[1])
                if (change := self._test(column.name, aspect, values, outcome, tests))
            ]
            found += sorted(changes, key=_priority)[:1]
        return [relation for relation, _ in sorted(found, key=_priority)]

    def _test(self, name: str, aspect: str, values: Values, outcome: int, tests: int) -> tuple[Relation, float] | None:
        """With the largest change in standard errors."""
        values = (values - np.nanmean(values)) / np.nanstd(values)
        slopes = self._slopes(values, outcome)
        if len(slopes) < 2:
            return None
        gaps = {
            site: own - pooled([slopes[other] for other in slopes if other != site]) for site, own in slopes.items()
        }
        changed = [site for site, gap in gaps.items() if gap.is_clear(tests, _SMALLEST_CHANGE)]
        if not changed:
            return None
        is_unstable = any(
            self._given_inputs(site, outcome, self._centred(site, outcome, values)).is_clear(tests, _SMALLEST_SLOPE)
            for site in changed
            if self._classifiers[site].overlaps
        )
        # A column that has merely moved changes this slope, and can even turn its sign.
        if aspect == _CURVATURE and not is_unstable:
            return None
        signs = {slope.value > 0 for slope in slopes.values() if slope.is_clear(1, _SMALLEST_SLOPE)}
        shown = [slopes[site].value if site in slopes else None for site in range(len(self._classifiers))]
        label = self._extract.classes[outcome] if len(self._extract.classes) > 2 else ""
        relation = Relation(name, aspect, label, shown, len(signs) == 2 and aspect != _CURVATURE, is_unstable)
        return relation, max(abs(gaps[site].value) / gaps[site].error for site in changed)

    def _slopes(self, values: Values, outcome: int) -> dict[int, Effect]:
        """For classes it is the column's slope on the class, which the class rates do not affect.

        A class is held against all the others, so their rows are weighted to the same mixture at every site.
        """
        target, slopes = self._extract.outcomes[:, outcome], {}
        across, along = (2 * target - 1, values) if self._extract.classes else (values, target)
        for site, classifier in enumerate(self._classifiers):
            rows = classifier.is_here & ~np.isnan(values)
            if _varies(values[rows]) and _varies(target[rows]):
                labels = self._extract.labels[rows]
                weights = self._class_sizes[labels] / np.bincount(labels)[labels]
                slopes[site] = _slope(across[rows], along[rows], weights / weights.mean(), self._extract.clusters[rows])
        return slopes

    def _centred(self, site: int, outcome: int, values: Values) -> Values:
        """So that a site's higher or lower level is not taken for a change along the column."""
        classifier = self._classifiers[site]
        weights = self._responses[:, outcome] * (classifier.is_here - classifier.chances) ** 2
        is_known = ~np.isnan(values)
        return np.nan_to_num(values - np.average(values[is_known], weights=weights[is_known]))

    def _given_inputs(self, site: int, outcome: int, values: Values) -> Effect:
        """A generalised covariance measure of target and site, weighted by `values`.

        Both are residuals given the inputs, so its bias is the product of the two models' errors.
        """
        classifier = self._classifiers[site]
        direction = (classifier.is_here - classifier.chances) * values
        products, size = direction * self._residuals[:, outcome], direction @ direction
        return Effect(
            float(products.sum() / size), robust_error(products / size, self._extract.clusters)
        ).cross_fitted()


def _priority(change: tuple[Relation, float]) -> tuple[bool, bool, float]:
    return not change[0].is_unstable, change[0].aspect == _CURVATURE, -change[1]


def _aspects(column: Column) -> Iterator[tuple[str, Values]]:
    """The ways in which a column can relate to the target, each as a number that is NaN where it does not apply."""
    is_missing = column.is_missing
    if _varies(is_missing.astype(float)):
        yield "is missing", is_missing.astype(float)
    if not _varies(column.values[~is_missing]):
        return
    if column.kind == "category":
        sizes = np.bincount(column.values[~is_missing])
        present = np.count_nonzero(sizes)
        for level in np.argsort(-sizes, kind="stable")[: 1 if present == 2 else min(present, _MAX_CATEGORIES)]:
            yield f"= {column.levels[level]}", np.where(is_missing, np.nan, column.values == level)
        return
    ranks = stats.rankdata(column.values, nan_policy="omit")
    yield "", ranks
    if _varies((distances := abs(ranks - np.nanmean(ranks)))[~is_missing]) and len(np.unique(ranks[~is_missing])) > 2:
        yield _CURVATURE, distances


def _varies(values: Values) -> bool:
    """Whether enough rows differ from the commonest value. If that holds most rows, it is the median."""
    return len(values) >= 2 * _MIN_VARYING_ROWS and int((values != np.median(values)).sum()) >= _MIN_VARYING_ROWS


def _slope(across: Values, along: Values, weights: Values, clusters: Rows) -> Effect:
    """By least squares. Its error is the larger of the classical and the robust one, as each can be too small."""
    across, along = (values - np.average(values, weights=weights) for values in (across, along))
    influence = weights * across / (weights @ across**2)
    slope = influence @ along
    residuals = along - slope * across
    classical = residuals @ residuals / (len(across) - 2) * (influence @ influence)
    classical *= design_effect(influence, residuals, clusters)
    error = np.max([np.sqrt(classical), robust_error(influence * residuals, clusters), 1 / len(across)])
    return Effect(float(slope), float(error), freedom_of(influence, clusters, 2))

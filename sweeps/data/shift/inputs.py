"""How well a site can be told from the others by its inputs, and by which columns."""

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from shiftsweep.results.analysis.shift.findings import Inputs, TellingColumn
from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.shift.evidence import Effect, Flags, Values, auroc_over_chance, pooled
from shiftsweep.sweeps.data.shift.extract import FOLDS, Extract
from shiftsweep.sweeps.data.shift.trees import CrossFitted

_SMALLEST_AUROC_GAIN, _SMALLEST_IMPORTANCE = 0.03, 0.02
_SHUFFLED_ROWS_A_SIDE = 500
_MIN_EFFECTIVE_ROWS, _MIN_OVERLAP = 20, 0.05


class SiteClassifier:
    """`chances` is each row's probability of being from this site.

    `weights` make the site's rows and the others' both describe the inputs that they share. They are 1 − π and π,
    where π is that probability if both sides were equally large.
    """

    def __init__(self, extract: Extract, site: int) -> None:
        self._extract, self.site, self._name = extract, site, extract.site_names[site]
        self.is_here: Flags = extract.sites == site
        self._trees = CrossFitted(extract, self.is_here)
        self._scores = self._trees.predict()
        self.chances = _calibrated(self._scores, self.is_here)
        balanced = special.expit(special.logit(self.chances) - special.logit(self.is_here.mean()))
        self.weights: Values = np.where(self.is_here, 1 - balanced, balanced)

    @property
    def effective_rows(self) -> int:
        """Kish's, on the side that has fewer. It ignores the weights' scale, so their sum bounds it too."""
        sides = (self.weights[self.is_here], self.weights[~self.is_here])
        return round(min(float(min(side.sum() ** 2 / (side @ side), 2 * side.sum())) for side in sides))

    @property
    def overlaps(self) -> bool:
        overlap = 2 * float(self.weights[self.is_here].mean())
        return self.effective_rows >= _MIN_EFFECTIVE_ROWS and overlap >= _MIN_OVERLAP

    def describe(self, predictions: Values) -> Inputs:
        """`predictions` are of the target. They reveal a small change along the direction that matters for it."""
        gain, tests = self._gain(self._scores), len(self._extract.site_names)
        directions = (self._scores, *predictions.T, *-predictions.T)
        classes = (self._extract.labels == label for label in np.unique(self._extract.labels))
        shared = [rows for rows in classes if 0 < self.is_here[rows].mean() < 1]
        overall = any(_beats_chance(self._gain(scores), tests) for scores in directions)
        within_classes = not shared or any(
            _beats_chance(pooled([self._gain(scores[rows], rows) for rows in shared]), tests) for scores in directions
        )
        return Inputs(0.5 + gain.value, _beats_chance(gain, tests), overall, within_classes)

    def telling_columns(self, random: np.random.Generator) -> list[TellingColumn]:
        """Shuffling misses a column that another one repeats, and a column alone misses interactions."""
        extract, found = self._extract, []
        sides = (np.flatnonzero(side) for side in (self.is_here, ~self.is_here))
        rows = np.concatenate([random.permutation(side)[:_SHUFFLED_ROWS_A_SIDE] for side in sides])
        whole = self._gain(self._scores[rows], rows)
        for place, (column, scores) in enumerate(zip(extract.columns, self._shuffled(rows, random), strict=True)):
            importance = whole.value - self._gain(scores, rows).value
            alone = self._gain(self._scores_alone(place))
            matters = importance >= max(_SMALLEST_IMPORTANCE, 2 * whole.error)
            if matters or _beats_chance(alone, len(extract.columns) * len(extract.site_names)):
                found.append(TellingColumn(column.name, self._name, 0.5 + alone.value, importance))
        return found

    def _gain(self, scores: Values, rows: Rows | Flags | slice = slice(None)) -> Effect:
        """`scores` are those of `rows`."""
        return auroc_over_chance(scores, self.is_here[rows], self._extract.clusters[rows])

    def _shuffled(self, rows: Rows, random: np.random.Generator) -> Values:
        """The scores of `rows` with each column shuffled in turn, from one call of the trees."""
        bins = self._extract.bins[rows]
        copies = np.repeat(bins[None], bins.shape[1], axis=0)
        for place, copy in enumerate(copies):
            copy[:, place] = random.permutation(bins[:, place])
        folds = np.tile(self._extract.folds[rows], len(copies))
        return self._trees.predict(np.concatenate(copies), folds).reshape(len(copies), -1)

    def _scores_alone(self, place: int) -> Values:
        """The site's share of the other folds' rows in the same bin, or nearby ones where rows are few."""
        bins, folds = self._extract.bins[:, place].astype(np.intp), self._extract.folds
        if self._extract.columns[place].kind != "category":
            bins = -(-bins // (1 + bins.max() // int(np.sqrt(self.is_here.sum()) + 4)))
        scores = np.empty(len(bins))
        for fold in range(FOLDS):
            seen, size = folds != fold, bins.max() + 1
            here, everywhere = np.bincount(bins[seen], self.is_here[seen], size), np.bincount(bins[seen], None, size)
            scores[~seen] = ((here + self.is_here.mean()) / (everywhere + 1))[bins[~seen]]
        return scores


def _beats_chance(gain: Effect, tests: int) -> bool:
    return gain.value > 0 and gain.cross_fitted().is_clear(tests, _SMALLEST_AUROC_GAIN)


def _calibrated(scores: Values, is_here: Flags) -> Values:
    """Platt's scaling. Without it, trees that have fitted noise would make alike sites seem to overlap little."""
    logits = special.logit(scores.clip(1e-6, 1 - 1e-6))[:, None]
    scaling = LogisticRegression(C=100).fit(logits, is_here)
    if scaling.coef_.item() <= 0:
        return np.full(len(scores), is_here.mean())
    return np.asarray(scaling.predict_proba(logits)[:, 1].clip(1e-9, 1 - 1e-9))

"""What a model should score at a new site, and whether that is better than the constant predictor's score."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean, variance

import scipy

from shiftsweep.results.analysis.claims.paired import Variance
from shiftsweep.results.analysis.site_scores import Series
from shiftsweep.results.store.attachments import EnvironmentSummary
from shiftsweep.results.store.curves import error_name

# The share of new sites that a range should cover.
COVERAGE = 0.9
# The lead over the constant that counts, in standard errors.
_CLEAR = 2.0
_SHARES = ("accuracy", "balanced_accuracy", "worst_group_accuracy", "auroc", "average_precision")
_LOSSES = ("rmse", "mae", "log_loss")


@dataclass(frozen=True)
class Expectation:
    """`expected` is the mean over the test `sites`, and `constant` the constant predictor's there, if it is known.

    With two or more held-out sites, `low` to `high` should cover nine new sites in ten. Otherwise it covers only the
    error of the test rows and the seeds.
    """

    metric: str
    expected: float
    low: float
    high: float
    constant: float | None
    sites: list[str]
    higher_is_better: bool

    @property
    def is_ahead(self) -> bool:
        """Of the constant, by however little."""
        return self.constant is None or (self.expected - self.constant) * (1 if self.higher_is_better else -1) > 0


@dataclass(frozen=True)
class HeldOutScores:
    """One series of test scores, beside those of the `majority` method if it ran.

    `environments` are the data card's, and `trained_on` has the training sites behind each test site.
    Sites with the same training sites were held out together, and share a model.
    """

    series: Series
    majority: Series | None
    environments: dict[str, EnvironmentSummary]
    trained_on: dict[str, list[str]]
    is_held_out: bool

    def expect(self, metric: str) -> Expectation | None:
        if not (sites := self._sites(metric)):
            return None
        values, count = [self._mean(metric, site) for site in sites], len(sites)
        expected = fmean(values)
        # A loss is positive and its spread grows with it, so its range is a ratio.
        is_ratio = metric in _LOSSES and min(values) > 0
        units = values if is_ratio else [1.0] * count
        rows = fmean((self._row_error(metric, site) / unit) ** 2 for site, unit in zip(sites, units, strict=True))
        seeds = fmean(self._seed_variance(metric, site) / unit**2 for site, unit in zip(sites, units, strict=True))
        normal = scipy.special.ndtri((1 + COVERAGE) / 2)
        if self.is_held_out and count > 1:
            # A prediction interval. The spread has the rows' error in it, unless a few sites agree by chance.
            folds: dict[tuple[str, ...], list[float]] = defaultdict(list)
            for site, score in zip(sites, values, strict=True):
                folds[tuple(self.trained_on[site])].append(math.log(score) if is_ratio else score)
            further = _one_more(list(folds.values()))
            student = scipy.special.stdtrit(further.freedom, (1 + COVERAGE) / 2)
            squared = max(student**2 * further.value, normal**2 * rows * (1 + 1 / count))
        else:
            squared = normal**2 * rows / count
        margin = math.sqrt(squared + normal**2 * seeds)
        if is_ratio:
            low, high = expected * math.exp(-margin), expected * math.exp(min(margin, 50))
        else:
            low = max(expected - margin, 0 if metric in (*_SHARES, *_LOSSES) else -math.inf)
            high = min(expected + margin, 1 if metric in _SHARES else math.inf)
        constants = [value for site in sites if (value := self._constant(metric, site)) is not None]
        constant = fmean(constants) if len(constants) == count else None
        return Expectation(metric, expected, low, high, constant, sites, self.series.signs.get(metric, 1) > 0)

    def beats_constant(self) -> bool:
        """Whether the model has clearly learned something that holds at the test sites.

        Classes go by the AUROC, on which neither a rare class nor a site's class rates have any effect.
        """
        if ranking := self.expect("auroc"):
            weights = {site: self._auroc_error(site, 0.5) ** -2 for site in ranking.sites}
            lead = sum(weight * (self._mean("auroc", site) - 0.5) for site, weight in weights.items())
            is_clear = lead > _CLEAR * math.sqrt(sum(weights.values()))
            # A site with one class has no AUROC, so there the accuracy may still show it.
            if is_clear or not ranking.is_ahead or ranking.sites == self._sites("accuracy"):
                return ranking.is_ahead and is_clear
        found = self.expect("rmse") or self.expect("accuracy")
        if found is None or found.constant is None:
            return True
        error = math.hypot(*(self._row_error(found.metric, site) for site in found.sites)) / len(found.sites)
        if found.metric == "accuracy":
            return found.expected - found.constant > _CLEAR * error
        # A likelihood ratio test, as the two share most of their errors. There are (RMSE / error)² / 2 rows' worth.
        return found.constant > found.expected * math.exp(_CLEAR**2 * (error / (found.expected or 1)) ** 2)

    def _sites(self, metric: str) -> list[str]:
        return [site for site in self.trained_on if math.isfinite(self._mean(metric, site))]

    def _mean(self, metric: str, site: str) -> float:
        return self.series.estimate(metric, [site]).mean

    def _seed_variance(self, metric: str, site: str) -> float:
        """What one model has more than the mean over the seeds."""
        estimate = self.series.estimate(metric, [site])
        return estimate.stderr**2 * (estimate.n_seeds - 1) if estimate.n_seeds > 1 else 0.0

    def _row_error(self, metric: str, site: str) -> float:
        """The standard error from having only these test rows, or 0 if nothing is known of it."""
        if math.isfinite(stored := self._mean(error_name(metric), site)):
            return stored
        value = self._mean(metric, site)
        if metric == "auroc":
            return self._auroc_error(site, value)
        if metric == "mae":
            return value * self._row_error("rmse", site) / (self._mean("rmse", site) or 1)
        if metric not in ("balanced_accuracy", "average_precision"):
            return 0.0
        sizes, of_one_row = self._class_sizes(site), max(value * (1 - value), 0.01)
        rows = min(sizes) if metric == "average_precision" else len(sizes) ** 2 / sum(1 / size for size in sizes)
        return math.sqrt(of_one_row / rows)

    def _auroc_error(self, site: str, auroc: float) -> float:
        """Hanley and McNeil's. With many classes, that of a middling one against the rest, which is cautious."""
        sizes, area = sorted(self._class_sizes(site)), min(max(auroc, 0.01), 0.99)
        few = sizes[(len(sizes) - 1) // 2]
        many = max(1, sum(sizes) - few)
        pairs = (few - 1) * (area / (2 - area) - area**2) + (many - 1) * (2 * area**2 / (1 + area) - area**2)
        return math.sqrt((area * (1 - area) + pairs) / (few * many))

    def _class_sizes(self, site: str) -> list[float]:
        """In independent test rows. The accuracy's stored error tells how many of the site's rows those are."""
        environment = self.environments[site]
        share = (self._mean("accuracy", site) * environment.rows + 2) / (environment.rows + 4)
        error = self._row_error("accuracy", site)
        rows = min(environment.rows, share * (1 - share) / error**2) if error else environment.rows
        return [max(1.0, rows * part) for _, part in environment.class_shares if part]

    def _constant(self, metric: str, site: str) -> float | None:
        if self.majority and math.isfinite(measured := self.majority.estimate(metric, [site]).mean):
            return measured
        return _constant_by_card(
            metric, self.environments[site], [self.environments[name] for name in self.trained_on[site]]
        )


def _one_more(folds: list[list[float]]) -> Variance:
    """Of one more site's distance from the mean of these. What the sites of a fold share is seen only once for each.

    The two parts are those of an analysis of variance with random effects.
    """
    values = [value for fold in folds for value in fold]
    count, mean = len(values), fmean(values)
    alone = Variance(variance(values) * (1 + 1 / count), count - 1)
    if len(folds) in (1, count):
        return alone
    between = sum(len(fold) * (fmean(fold) - mean) ** 2 for fold in folds) / (len(folds) - 1)
    within = sum((value - fmean(fold)) ** 2 for fold in folds for value in fold) / (count - len(folds))
    if between <= within:
        return alone
    size = count / len(folds)
    shared = Variance(between * (1 / size + 1 / count), len(folds) - 1)
    return Variance.total([shared, Variance(within * (1 - 1 / size), count - len(folds))])


def _constant_by_card(metric: str, test: EnvironmentSummary, training: list[EnvironmentSummary]) -> float | None:
    """The score of the training sites' mean target or class shares."""
    weights = [site.rows for site in training]
    if test.mean is not None and test.deviation is not None:
        mean = fmean([site.mean or 0.0 for site in training], weights)
        return math.hypot(test.deviation, test.mean - mean) if metric == "rmse" else None
    if metric in ("auroc", "worst_group_accuracy"):
        return 0.5 if metric == "auroc" else 0.0
    if test.has_more_classes:
        return None
    shares = [share for _, share in test.class_shares]
    prior = [fmean([site.class_shares[place][1] for site in training], weights) for place in range(len(shares))]
    hits = shares[prior.index(max(prior))]
    return {
        "accuracy": hits,
        "balanced_accuracy": bool(hits) / sum(map(bool, shares)),
        "log_loss": -sum(share * math.log(max(chance, 1e-12)) for share, chance in zip(shares, prior, strict=True)),
    }.get(metric)

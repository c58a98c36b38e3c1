"""How the target's class rates, or its mean, differ between the sites. This uses every row."""

import numpy as np
from scipy import special, stats

from shiftsweep.results.analysis.shift.findings import Rate
from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.dataset import DataSet
from shiftsweep.sweeps.data.shift.evidence import FALSE_ALARM_RATE, Effect, Values
from shiftsweep.sweeps.data.shift.extract import common_classes

_SMALLEST_LOG_ODDS = 0.2
_SMALLEST_AUROC_GAIN = 0.03


def compare_rates(data_set: DataSet) -> list[Rate]:
    sites, names = data_set.environments.values, data_set.environments.levels
    if data_set.target.classes:
        return _class_rates(names, sites, common_classes(data_set)[1])
    return _means(names, sites, data_set.labels.values)


def _class_rates(names: list[str], sites: Rows, labels: Rows) -> list[Rate]:
    """Fisher's exact test of each class at each site, against the other sites."""
    counts = stats.contingency.crosstab(sites, labels).count
    sizes, totals = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    by_chance = stats.hypergeom(len(sites), totals, sizes)
    tests = len(names) * (len(totals) if len(totals) > 2 else 1)
    is_significant = 2 * np.minimum(by_chance.cdf(counts), by_chance.sf(counts - 1)) < FALSE_ALARM_RATE / tests
    here, elsewhere = (counts + 0.5) / (sizes + 1), (totals - counts + 0.5) / (len(sites) - sizes + 1)
    differs = (is_significant & (abs(special.logit(here) - special.logit(elsewhere)) >= _SMALLEST_LOG_ODDS)).any(axis=1)
    return [
        Rate(name, int(row.sum()), (row / row.sum()).tolist(), 0.0, bool(flag))
        for name, row, flag in zip(names, counts, differs, strict=True)
    ]


def _means(names: list[str], sites: Rows, values: Values) -> list[Rate]:
    """The Mann-Whitney test of each site against the others, since a skewed target misleads a t-test."""
    ranks, rates = stats.rankdata(values), []
    ranks -= ranks.mean()
    spread = ranks.std()
    for place, name in enumerate(names):
        is_here = sites == place
        own, others = values[is_here], int((~is_here).sum())
        gain = Effect(ranks[is_here].mean() / others, spread / np.sqrt(len(own) * others * (len(values) - 1)))
        differs = gain.is_clear(len(names), _SMALLEST_AUROC_GAIN)
        rates.append(Rate(name, len(own), [float(own.mean())], float(own.std()), differs))
    return rates

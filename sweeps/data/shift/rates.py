"""How the target's class rates, or its mean, differ between the sites. This uses every row."""

import numpy as np
from scipy import special, stats

from shiftsweep.results.analysis.shift.findings import Rate
from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.dataset import DataSet
from shiftsweep.sweeps.data.shift.evidence import FALSE_ALARM_RATE, Effect, Values, design_effect
from shiftsweep.sweeps.data.shift.extract import cluster_numbers, common_classes

_SMALLEST_LOG_ODDS = 0.2
_SMALLEST_AUROC_GAIN = 0.03


def compare_rates(data_set: DataSet) -> list[Rate]:
    sites, names = data_set.environments.values, data_set.environments.levels
    if data_set.target.classes:
        return _class_rates(names, sites, common_classes(data_set)[1], cluster_numbers(data_set))
    return _means(names, sites, data_set.labels.values, cluster_numbers(data_set))


def _class_rates(names: list[str], sites: Rows, labels: Rows, clusters: Rows) -> list[Rate]:
    """Fisher's exact test of each class at each site against the others, on as many rows as the clusters are worth."""
    (_, present), counts = stats.contingency.crosstab(sites, labels)
    sizes, totals = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    growth = np.ones(counts.shape)
    for place, label in np.ndindex(counts.shape) if clusters.max() + 1 < len(clusters) else ():
        contrast = (sites == place) - sizes[place] / len(sites)
        growth[place, label] = design_effect(contrast, (labels == present[label]).astype(float), clusters)
    table = [counts, sizes - counts, totals - counts, len(sites) - sizes - totals + counts]
    found, others_here, found_elsewhere, rest = np.rint(np.array(table) / growth)
    by_chance = stats.hypergeom(
        found + others_here + found_elsewhere + rest, found + found_elsewhere, found + others_here
    )
    tests = len(names) * (len(totals) if len(totals) > 2 else 1)
    is_significant = 2 * np.minimum(by_chance.cdf(found), by_chance.sf(found - 1)) < FALSE_ALARM_RATE / tests
    here, elsewhere = (counts + 0.5) / (sizes + 1), (totals - counts + 0.5) / (len(sites) - sizes + 1)
    differs = (is_significant & (abs(special.logit(here) - special.logit(elsewhere)) >= _SMALLEST_LOG_ODDS)).any(axis=1)
    return [
        Rate(name, int(row.sum()), (row / row.sum()).tolist(), 0.0, bool(flag))
        for name, row, flag in zip(names, counts, differs, strict=True)
    ]


def _means(names: list[str], sites: Rows, values: Values, clusters: Rows) -> list[Rate]:
    """The Mann-Whitney test of each site against the others, since a skewed target misleads a t-test."""
    ranks, rates = stats.rankdata(values), []
    ranks -= ranks.mean()
    spread = ranks.std()
    for place, name in enumerate(names):
        is_here = sites == place
        own, others = values[is_here], int((~is_here).sum())
        growth = design_effect(is_here - is_here.mean(), ranks, clusters)
        gain = Effect(
            ranks[is_here].mean() / others, spread * np.sqrt(growth / (len(own) * others * (len(values) - 1)))
        )
        differs = gain.is_clear(len(names), _SMALLEST_AUROC_GAIN)
        rates.append(Rate(name, len(own), [float(own.mean())], float(own.std()), differs))
    return rates

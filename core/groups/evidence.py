"""The test of whether a pointer's relation to the class differs between the sites.

Under its null hypothesis the inputs give the same odds of each class at all sites, up to a factor for each site and
class. So neither shifted inputs nor shifted class rates count. The statistic multiplies what the inputs leave open
about the class by what they leave open about the site. It is biased only by the product of the two models' errors, as
the generalised covariance measure is.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from shiftsweep.core.groups.pointers import interaction, site_contrast
from shiftsweep.core.groups.sample import Sample

_ROUNDS_OF_FITTING = 15


@dataclass(frozen=True)
class Evidence:
    """`z` is the statistic, and `plain_z` the same without regard to the inputs.

    `effect` is about the standard deviation, over the sites, of the pointed class's correlation with what the inputs
    leave open about the true one. `strength` is the root mean square of its plain correlation with the true one.
    """

    z: float
    plain_z: float
    effect: float
    strength: float

    @property
    def merit(self) -> float:
        """The plain statistic is highest for the shortcut alone, where the other hardly minds a share of the causes."""
        return (self.z + self.plain_z) / 2


class Null:
    """`logits` and `site_logits` are out of fold. Each of the `strata` has its own class rates at each site."""

    def __init__(self, sample: Sample, logits: Tensor, site_logits: Tensor, strata: Tensor) -> None:
        self._sample, self._strata, self._site_chances = sample, strata, site_logits.softmax(dim=1)
        self._odds = logits.softmax(dim=1) + 1e-9
        cells = strata * sample.site_count + sample.sites
        empty = logits.new_zeros((int(strata.max()) + 1) * sample.site_count, logits.shape[1])
        factors, counts = empty + 1, empty.index_add(0, cells, sample.labels)
        for _ in range(_ROUNDS_OF_FITTING):
            self._chances = functional.normalize(self._odds * factors[cells], p=1)
            factors *= (counts + 0.01) / (empty.index_add(0, cells, self._chances) + 0.01)
        self._chances = functional.normalize(self._odds * factors[cells], p=1)
        self._factors = factors.view(-1, sample.site_count, logits.shape[1])

    def weigh(self, pointed: Tensor) -> Evidence:
        """`pointed` is by fold and row. Each row is judged by the pointer and the sites' contrast that never saw it."""
        sample, rows = self._sample, torch.arange(pointed.shape[1])
        shown = functional.one_hot(pointed, sample.labels.shape[1]).float()
        rates = _site_means(sample.labels, sample)[sample.sites]
        # Less what a site's class rates alone would make of it.
        agreement = ((shown - shown.mean(dim=1, keepdim=True)) * (sample.labels - rates)).sum(dim=2)
        contrasts = site_contrast(sample, agreement, self._strata)[sample.folds]
        own, shown = pointed[sample.folds, rows], shown[sample.folds, rows]
        contrast, variances = contrasts[rows, sample.sites], self._variances(own)
        weights = self._site_chances * variances + 1e-12
        site_left = contrast - (weights * contrasts).sum(dim=1) / weights.sum(dim=1)
        weights = variances[rows, sample.sites] * site_left.square() + 1e-12
        centred = shown - weights @ shown / weights.sum()
        terms = site_left * (centred * (sample.labels - self._chances)).sum(dim=1)
        ones = torch.ones_like(agreement[:1])
        plain = interaction((contrast[:, None] * sample.labels)[None], sample, self._strata, ones)
        plain = (plain[0] * interaction(shown[None], sample, self._strata, ones)[0]).sum(dim=1)
        scale = (shown.var(dim=0).sum() * sample.labels.var(dim=0).sum()).sqrt() + 1e-12
        strength = _site_means(agreement[sample.folds, rows, None], sample)[sample.sites].square().mean().sqrt()
        unexplained = (sample.labels - self._chances).square().sum(dim=1).mean() / sample.labels.var(dim=0).sum()
        effect = terms.mean() / (contrast.std() * unexplained.sqrt() + 1e-12)
        return Evidence(self._z(terms), self._z(plain), float(effect / scale), float(strength / scale))

    def _variances(self, pointed: Tensor) -> Tensor:
        """By row and site: that of whether the row's class would be the pointed one, if it were from that site."""
        chances = torch.empty_like(self._site_chances)
        for stratum, factors in enumerate(self._factors):
            odds, own = self._odds[self._strata == stratum], pointed[self._strata == stratum]
            chances[self._strata == stratum] = odds.gather(1, own[:, None]) * factors.T[own] / (odds @ factors.T)
        return (chances * (1 - chances)).clamp(min=0)

    def _z(self, terms: Tensor) -> float:
        sums = self._sample.subjects.bincount(terms.double())
        return float(sums.sum() / (sums.norm() + 1e-12))


def _site_means(values: Tensor, sample: Sample) -> Tensor:
    sums = values.new_zeros(sample.site_count, values.shape[1]).index_add_(0, sample.sites, values)
    return sums / sample.sites.bincount().clamp(min=1)[:, None]

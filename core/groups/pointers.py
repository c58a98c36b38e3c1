"""Candidates for a shortcut: linear rules that point from a row to a class, learned without each fold."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from shiftsweep.core.groups.pilots import Pilots
from shiftsweep.core.groups.sample import FOLDS, Sample

_ROUNDS_OF_CONTRAST, _ROUNDS_OF_SHARPENING = 3, 8
# A site's estimate is drawn to 0 as if by this many further rows.
_PRIOR_ROWS = 20
# Rules that agree on this share of the rows are the same rule.
_SAME = 0.97
# The share of a score's variance that a cut in a gap explains. Halving a normal distribution explains 64%.
_GAP = 0.8


@dataclass(frozen=True)
class Pointer:
    """`weights` has the shape (folds, features, classes). The features are the inputs, or the `pilots`' units."""

    weights: Tensor
    biases: Tensor
    pilots: Pilots | None
    has_gap: bool = False
    stand_ins: tuple[int, ...] = tuple(range(FOLDS))

    def point(self, inputs: Tensor) -> Tensor:
        """The class, by fold and row."""
        scores = _times(self.pilots.hidden(inputs) if self.pilots else inputs, self.weights) + self.biases[:, None]
        return scores.max(dim=2).indices[list(self.stand_ins)]

    def unified(self, inputs: Tensor) -> "Pointer":
        """Of two equal shortcuts, each fold may find another. A rule that two folds found then stands in for the rest.

        That rule does not depend on the rows it was learned from, or the two would differ.
        """
        pointed = self.point(inputs)
        alike = (pointed[:, None] == pointed).float().mean(dim=2)
        twins = (alike - torch.eye(FOLDS)).amax(dim=1)
        if twins[best := int(twins.argmax())] < _SAME:
            return self
        return replace(self, stand_ins=tuple(fold if alike[best, fold] >= _SAME else best for fold in range(FOLDS)))


class View:
    """The sample's rows as features: their inputs, or for each fold the hidden units of its pilot."""

    def __init__(self, sample: Sample, pilots: Pilots | None = None) -> None:
        self._sample, self._pilots = sample, pilots
        features = pilots.hidden(sample.inputs).contiguous() if pilots else sample.inputs
        self._centre = features.mean(dim=-2, keepdim=True)
        self._features = features - self._centre
        covariance = (self._features.mT @ self._features).double() / len(sample.sites)
        variances = covariance.diagonal(dim1=-2, dim2=-1)
        self._variances = variances.float()[..., None].clone() + 1e-12
        ridge = variances.mean(dim=-1, keepdim=True) * (1e-3 + variances.shape[-1] / len(sample.sites)) + 1e-9
        self._factor = torch.linalg.cholesky(covariance + torch.diag_embed(ridge.expand_as(variances)))

    def unstable(self, strata: Tensor, start: Tensor) -> Pointer:
        """Along the direction in which the gap between the classes differs most between the sites.

        It is the first singular vector of the sites' gaps, by power iteration from the scores `start`.
        """
        sample = self._sample
        scores, rates = start.expand(FOLDS, -1, -1), sample.labels.mean(dim=0)
        for _ in range(_ROUNDS_OF_CONTRAST if sample.site_count > 2 else 1):
            contrast = site_contrast(sample, (scores * sample.labels).sum(dim=2), strata)
            parts = interaction(contrast[:, sample.sites, None] * sample.labels, sample, strata, sample.learns)
            gaps = _transposed_times(self._features, parts)
            # Features whose gap is within the noise are dropped, and the clearest is always kept.
            evidence = gaps.square().sum(dim=2, keepdim=True) / self._variances
            evidence /= parts.square().sum(dim=(1, 2), keepdim=True) + 1e-12
            noise = 1 + math.sqrt(2 * math.log(gaps.shape[1] + 1)) * 2 / (len(rates) - 1)
            floor = (evidence.amax(dim=1, keepdim=True) / 2).clamp(max=noise)
            weights = gaps * (1 - floor / (evidence + 1e-12)).clamp(min=0) / (rates * (1 - rates) + 1e-3)
            weights /= weights.norm(dim=(1, 2), keepdim=True) + 1e-12
            scores = _times(self._features, weights)
        # All folds turn the same way, which is that in which the score agrees with the class.
        signs = torch.where((scores * scores[0]).sum(dim=(1, 2)) < 0, -1, 1)
        signs *= -1 if (scores * sample.labels).sum(dim=(1, 2)) @ signs.float() < 0 else 1
        # A row points to the class whose mean it is nearest, at the sites where the relation is strongest.
        members = ((contrast * signs[:, None]).clamp(min=0)[:, sample.sites] + 1e-3) * sample.learns
        members = members[..., None] * sample.labels
        means = scores.mT @ members / (members.sum(dim=1, keepdim=True) + 1e-12)
        return self._pointer(weights @ means, -means.square().sum(dim=1) / 2, members.sum(dim=1) > 0)

    def sharpened(self, pointed: Tensor) -> Pointer:
        """Linear discriminant analysis of its own answers, over and over. That moves a cut into any gap nearby.

        No label takes part.
        """
        rows, classes = self._sample.labels.shape
        for _ in range(_ROUNDS_OF_SHARPENING):
            members = functional.one_hot(pointed, classes).float()
            counts = members.sum(dim=1, keepdim=True)
            means = (_transposed_times(self._features, members) / counts.clamp(min=1)).double()
            whitened = torch.cholesky_solve(means, self._factor)
            # From the covariance of all rows to that within the classes, by Woodbury's identity.
            between = (means.mT @ whitened) * (counts.mT / rows)
            weights = torch.linalg.solve(torch.eye(classes, dtype=torch.float64) - between, whitened, left=False)
            biases, weights = -(weights * means).sum(dim=1).float() / 2, weights.float()
            before, is_used = pointed, counts[:, 0] > 0
            pointed = (_times(self._features, weights) + biases.where(is_used, -math.inf)[:, None]).argmax(dim=2)
            if (pointed != before).float().mean() < 1e-4:
                break
        explained = between.diagonal(dim1=1, dim2=2).sum() / max(1, int(is_used.sum()) - FOLDS)
        return replace(self._pointer(weights, biases, is_used), has_gap=bool(explained > _GAP))

    def _pointer(self, weights: Tensor, biases: Tensor, is_used: Tensor) -> Pointer:
        return Pointer(weights, (biases - (self._centre @ weights)[:, 0]).where(is_used, -math.inf), self._pilots)


def site_contrast(sample: Sample, agreement: Tensor, strata: Tensor) -> Tensor:
    """By fold and site: how far above the usual the rows' `agreement` with their class is, without that fold."""
    left = interaction(agreement[..., None], sample, strata, sample.learns, by_site=False)[..., 0]
    sums, counts = (_sums(part, sample.sites) for part in (left, sample.learns))
    contrast = sums / (counts + _PRIOR_ROWS)
    return contrast.div(contrast.norm(dim=1, keepdim=True) + 1e-12)


def interaction(values: Tensor, sample: Sample, strata: Tensor, weights: Tensor, by_site: bool = True) -> Tensor:
    """What is left of `values` (folds, rows, any) after an effect of the class and one of the site, in each stratum."""
    weights = weights[..., None]
    values = values * weights
    by_class, by_both = strata * sample.labels.shape[1] + sample.classes, strata * sample.site_count + sample.sites
    for cells in (by_class, by_both, by_class, by_both, by_class) if by_site else (by_class,):
        values = values - (_sums(values, cells) / _sums(weights, cells).clamp(min=1))[:, cells] * weights
    return values


def _sums(values: Tensor, cells: Tensor) -> Tensor:
    return values.new_zeros(len(values), int(cells.max()) + 1, *values.shape[2:]).index_add_(1, cells, values)


def _times(features: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("nd,fdk->fnk" if features.ndim == 2 else "fnd,fdk->fnk", features, weights)


def _transposed_times(features: Tensor, values: Tensor) -> Tensor:
    return torch.einsum("nd,fnk->fdk" if features.ndim == 2 else "fnd,fnk->fdk", features, values)

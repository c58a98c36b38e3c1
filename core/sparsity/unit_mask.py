"""A mask over a model's hidden units, channels and attention heads, under one budget of weights or operations."""

import math

import torch
from torch import Tensor, nn

from shiftsweep.core.sparsity.masking import Keep, MaskedModel, count_budget
from shiftsweep.core.sparsity.units import Units
from shiftsweep.errors import SettingError

NO_UNITS = (
    "the model has no units that can be cut. That takes a trainable linear layer or convolution whose outputs reach "
    "only other such layers, with no LayerNorm, concatenation or fixed size between them; use `mask: weights`"
)
# The projection narrows its shift down to one of so many values, so many times.
_TRIES, _ROUNDS = 16, 5


class MaskedUnits(MaskedModel):
    """Each unit has one keep probability. Its mask multiplies the weights that read it, which is the same as cutting.

    A layer costs its kept inputs times its kept outputs, so the budget is on a sum of such products.
    """

    def __init__(self, model: nn.Module, units: Units, keep: Keep, counts_operations: bool = False) -> None:
        if not units.groups:
            raise SettingError("mask", NO_UNITS)
        self._groups, self._counts = units.groups, [group.count for group in units.groups]
        super().__init__(model, keep=1.0)
        device, counts = self.scores.device, torch.tensor([*self._counts, 1], dtype=torch.float64)
        # For each unit, a 1 under its group. The last column is for dimensions that are not cut.
        self._members = torch.eye(len(counts), dtype=torch.float64).repeat_interleave(counts.long(), 0)[:-1].to(device)
        self._uncut = (torch.arange(len(counts)) == len(self._groups)).to(device)
        self._operations = self._cost_of_pairs(dict(units.operations), counts).to(device)
        weights = {name: float(shape.numel()) for name, shape in self._shapes.items()}
        self._pairs = self._operations if counts_operations else self._cost_of_pairs(weights, counts).to(device)
        self.total, least = round(float(counts @ self._pairs.cpu() @ counts)), math.ceil(float(self._pairs.sum()))
        self.budget = count_budget(keep, self.total)
        if keep == "auto":  # The share that suits so many weights, of all that can go.
            size = round(sum(weights.values()))
            self.budget = least + math.ceil((self.total - least) * count_budget(keep, size) / size)
        if self.budget < least:
            cause = f"allows {self.budget:,} {'operations' if counts_operations else 'weights'}, and the model has"
            share = f"{least / self.total:.3g} of its {self.total:,}"
            raise SettingError("keep", f"{cause} {least:,} ({share}) with one unit left in each layer that can be cut")

    def by_layer(self, mask: Tensor) -> dict[str, Tensor]:
        """A binary mask also covers the weights that lead to a dropped unit, so that it counts what is left."""
        is_binary = mask.dtype == torch.bool
        masks = {name: mask.new_ones(shape) for name, shape in self._shapes.items() if is_binary}
        for group, part in zip(self._groups, mask.split(self._counts), strict=True):
            for axis in (axis for axis in group.axes if axis.reads or (axis.name in masks and is_binary)):
                factors = axis.across(part, len(self._shapes[axis.name]))
                masks[axis.name] = masks[axis.name] * factors if is_binary else factors
        return masks

    def count(self, mask: Tensor) -> dict[str, float]:
        kept = mask.double() @ self._members
        return {"kept_units": float(kept.sum()), "kept_operations": float(self._cost(kept, self._operations))}

    def sampled_mask(self, budget: int | None = None, generator: torch.Generator | None = None) -> Tensor:
        scores = self.scores.detach()
        return self._best(scores.where(self.uniform(generator) < scores, scores - 2), budget)

    @torch.no_grad()
    def project_scores(self, budget: Tensor | float | None = None) -> None:
        """clamp(s − v, 0, 1) for the least v ≥ 0 that brings the expected cost within the budget.

        It takes a fixed number of operations, so that a GPU never waits for the host.
        """
        budget, scores = self.budget if budget is None else budget, self.scores.double()
        shift = stride = scores.max().clamp_min(0)
        tries = torch.arange(1, _TRIES + 1, device=scores.device)
        for _ in range(_ROUNDS):
            stride = stride / _TRIES
            kept = (scores - (shift - stride * tries)[:, None]).clamp_(0, 1) @ self._members
            shift = (shift - stride * (self._cost(kept, self._pairs) <= budget).sum()).clamp_min(0)
        self.scores.copy_((scores - shift).clamp(0, 1))

    def _count_scores(self) -> int:
        return sum(self._counts)

    def _magnitudes(self) -> list[Tensor]:
        """Of the weights that read each unit, as a share of its group's mean, so that layers can be compared."""
        sizes = {name: self.model.get_parameter(name).abs() for name in self._shapes}
        sums = (group.sum_over_readers(sizes) for group in self._groups)
        return [part / part.mean().clamp_min(1e-12) for part in sums]

    @torch.no_grad()
    def _best(self, scores: Tensor, budget: int | None) -> Tensor:
        """The best unit of each group, then as many of the best as fit. A score below 0 bars the others."""
        order = torch.cat(self._magnitudes()).argsort(descending=True, stable=True)
        order = order[scores[order].argsort(descending=True, stable=True)]
        members = self._members[order].long()
        is_first = (members.cumsum(dim=0) * members).sum(dim=1) == 1
        # Every group has its first unit from the start.
        costs = self._cost((members.cumsum(dim=0).clamp_min(1) * ~self._uncut).double(), self._pairs)
        fits = (costs <= (self.budget if budget is None else budget)) & (scores[order] >= 0)
        return (is_first | fits)[order.argsort()]

    def _cost(self, kept: Tensor, pairs: Tensor) -> Tensor:
        """`kept` has the number of units of each group, in its last dimension."""
        kept = kept + self._uncut
        return (kept @ pairs * kept).sum(dim=-1)

    def _cost_of_pairs(self, costs: dict[str, float], counts: Tensor) -> Tensor:
        """From the cost of each whole weight tensor, that of a unit of one group together with a unit of another."""
        sides: dict[str, list[int]] = {name: [] for name in costs}
        for index, group in enumerate(self._groups):
            for axis in (axis for axis in group.axes if axis.name in sides):
                sides[axis.name].append(index)
        pairs = counts.new_zeros(len(counts), len(counts))
        for name, cost in costs.items():
            first, second, *_ = *sides[name], -1, -1
            pairs[first, second] += cost / (counts[first] * counts[second])
        return pairs

"""A learned mask over the weights of any module, under one budget for the whole network."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from shiftsweep.core.sparsity.projection import project_by_sorting, project_from
from shiftsweep.core.sparsity.substitution import call_with, find_aliases, unflatten
from shiftsweep.errors import InputError, SettingError

# The only normalisation layers whose parameters can have more than one dimension.
_NORMALISATIONS = (nn.LayerNorm, nn.RMSNorm)
# Keeps the logit and its gradient finite at scores of exactly 0 and 1.
_EPSILON = 1e-12
# The range of sizes over which a first score goes from 0 to 1, as a share of the layer's mean size.
_DOUBTFUL_SIZES = 0.25

# A fraction of the weights up to 1, a number of them above it, or what suits the model's size.
Keep = float | Literal["auto"]


class UnmaskedLinear(nn.Linear):
    """A layer that no mask touches, and that does not count towards the budget."""


def weight_matrices(model: nn.Module, *left_out: type[nn.Module]) -> dict[str, nn.Parameter]:
    """Matrices and kernels, without biases, normalisation and the layers `left_out`. A tied weight counts once."""
    layers = (layer for layer in model.modules() if isinstance(layer, (*_NORMALISATIONS, *left_out)))
    exempt = {parameter for layer in layers for parameter in layer.parameters()}
    return {
        name: weight
        for name, weight in model.named_parameters()
        if weight.ndim >= 2 and weight not in exempt and "bias" not in name.rpartition(".")[2]
    }


def maskable_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("the model has lazy layers with no weights yet; call it once before masking it")
    return {name: weight for name, weight in weight_matrices(model, UnmaskedLinear).items() if weight.requires_grad}


def masked_weights(
    model: nn.Module, masks: Mapping[str, Tensor], others: Mapping[str, Tensor] | None = None
) -> dict[str, Tensor]:
    """`others` stand in for the model's own weights."""
    weights = {name: others[name] if others and name in others else model.get_parameter(name) for name in masks}
    return {name: weight * masks[name].to(weight.dtype) for name, weight in weights.items()}


def check_keep(keep: Keep, key: str = "keep") -> None:
    if keep != "auto" and (isinstance(keep, str) or not 0 < keep < math.inf or (keep > 1 and keep != int(keep))):
        raise SettingError(key, f"must be auto, a fraction in (0, 1] or a whole number of weights, not {keep}")


def count_budget(keep: Keep, total: int, key: str = "keep") -> int:
    """The number of weights that `keep` allows, of `total`.

    A narrow network needs most of its weights, and a wide one can spare most. So `auto` grows as the square root.

    >>> [count_budget("auto", total) for total in (4_000, 90_000, 4_000_000)]
    [3000, 45000, 1000000]
    """
    check_keep(keep, key)
    if keep == "auto":
        return math.ceil(min(0.75 * total, max(0.25 * total, 150 * math.sqrt(total))))
    # Rounded first, since 0.29 * 100 is just under 29.
    budget = min(int(keep), total) if keep > 1 else math.floor(round(keep * total, 6))
    if budget < 1:
        raise SettingError(key, f"{keep:g} of the model's {total:,} maskable weights keeps none")
    return budget


def exceeds(keep: Keep, total: int) -> bool:
    """Then nothing is pruned, so that a sweep over widths can start below its budget."""
    return keep != "auto" and keep > total


def keep_highest(scores: Tensor, count: int, tie_order: Tensor) -> Tensor:
    """The mask of the `count` highest of the flat `scores`. Of equal ones, the earlier in `tie_order` wins."""
    best = tie_order[scores[tie_order].argsort(descending=True, stable=True)[:count]]
    return torch.zeros_like(scores, dtype=torch.bool).index_fill_(0, best, True)


class MaskedModel(nn.Module):
    """Runs `model` with weights w·m. Each weight has a keep probability in the flat vector `scores`.

    The wrapped model is not altered, so its state keys and its tied weights stay as they are.

    >>> masked = MaskedModel(nn.Linear(4, 2), keep=0.5)
    >>> masked.project_scores()
    >>> masked(torch.ones(3, 4), mask=masked.relaxed_mask(temperature=1.0)).shape
    torch.Size([3, 2])
    >>> int(masked.top_mask().sum())
    4
    """

    scores: nn.Parameter
    """The keep probabilities, which you train."""

    def __init__(self, model: nn.Module, keep: Keep) -> None:
        super().__init__()
        self.model = model
        self._aliases = find_aliases(model)
        weights = self._find_weights()
        self._shapes = {name: weight.shape for name, weight in weights.items()}
        # What the budget is a part of.
        self.total = self._count_scores()
        self.budget = count_budget(keep, self.total)
        # That of the last projection, where the next one starts to look.
        self.shift = 0.0
        self.scores = nn.Parameter(torch.ones(self.total, device=next(iter(weights.values())).device))

    def forward(self, *inputs: Any, mask: Tensor | None = None, **options: Any) -> Any:
        """Call the model under a flat `mask`, by default the top-K one."""
        weights = masked_weights(self.model, self.by_layer(self.top_mask() if mask is None else mask))
        return call_with(self.model, self._aliases, weights, *inputs, **options)

    def by_layer(self, mask: Tensor) -> dict[str, Tensor]:
        return unflatten(mask, self._shapes)

    def relaxed_mask(self, temperature: float, generator: torch.Generator | None = None) -> Tensor:
        """m = σ((logit(s) + g₁ − g₀)/τ). The difference of two Gumbel draws is one logistic draw."""
        return self.relax(self.uniform(generator), temperature)

    def relax(self, uniform: Tensor, temperature: Tensor | float) -> Tensor:
        mask: Tensor = _Relax.apply(self.scores, uniform.logit(eps=1e-7), temperature)
        return mask

    def uniform(self, generator: torch.Generator | None) -> Tensor:
        """A draw for each score. The generator may be of another device."""
        device = self.scores.device if generator is None else generator.device
        return torch.empty_like(self.scores, device=device).uniform_(generator=generator).to(self.scores.device)

    def top_mask(self, budget: int | None = None) -> Tensor:
        """Keep the weights with the highest scores."""
        return self._best(self.scores.detach(), budget)

    def sampled_mask(self, budget: int | None = None, generator: torch.Generator | None = None) -> Tensor:
        """Draw from Bernoulli(s). A draw over the budget loses its lowest-scored weights."""
        scores = self.scores.detach()
        drawn = self.uniform(generator) < scores
        return drawn & self._best(scores.masked_fill(~drawn, -1), budget)

    @torch.no_grad()
    def project_scores(self, budget: Tensor | float | None = None) -> None:
        """Bring `scores` back within the budget. Call it after each update of them."""
        budget = self.budget if budget is None else budget
        if self.scores.device.type == "cpu" and not isinstance(budget, Tensor):
            projected, self.shift = project_from(self.scores, budget, self.shift)
        else:
            projected = project_by_sorting(self.scores, budget)
        self.scores.copy_(projected)

    @torch.no_grad()
    def score_by_magnitude(self) -> None:
        """Once projected, the large weights of each layer are sure to be kept, and only those near the cut in doubt.

        Equal scores would drop weights at random, which erases what a pretrained network knows.
        """
        sizes = self._magnitudes()
        self.scores.copy_(torch.cat([part / (_DOUBTFUL_SIZES * part.mean()).clamp(min=_EPSILON) for part in sizes]))

    def _find_weights(self) -> dict[str, nn.Parameter]:
        return maskable_weights(self.model)

    def _count_scores(self) -> int:
        return sum(shape.numel() for shape in self._shapes.values())

    def _magnitudes(self) -> list[Tensor]:
        return [self.model.get_parameter(name).abs().flatten() for name in self._shapes]

    @torch.no_grad()
    def _best(self, scores: Tensor, budget: int | None) -> Tensor:
        # Many scores sit at exactly 0 or 1. The larger weight wins a tie, rather than the earlier layer.
        sizes = torch.cat(self._magnitudes())
        return keep_highest(
            scores, self.budget if budget is None else budget, sizes.argsort(descending=True, stable=True)
        )


class _Relax(torch.autograd.Function):
    """dm/ds = m(1 − m) / (τ·s(1 − s)). Written out, it takes a third of the passes over the scores."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, noise: Tensor, temperature: Tensor | float) -> Tensor:
        kept, dropped = scores + _EPSILON, (1 - scores).add_(_EPSILON)
        mask = (kept / dropped).log_().add_(noise).div_(temperature).sigmoid_()
        ctx.save_for_backward(mask, kept.mul_(dropped).mul_(temperature))
        return mask

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        mask, divisor = ctx.saved_tensors
        return torch.ops.aten.sigmoid_backward(gradient, mask).div_(divisor), None, None

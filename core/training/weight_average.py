"""Averages of a model's weights, which are evaluated in their place.

Counts are tensors, and every tensor is written in place, as a replayed step needs.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

import torch
from torch import Tensor, nn


class WeightAverage:
    """A moving average. It is the plain mean of the first 1/(1 − decay) steps, so earlier weights leave no trace."""

    def __init__(self, weights: Sequence[Tensor], decay: float) -> None:
        self._weights = weights
        self._means = [weight.detach().clone() for weight in weights]
        self._count = torch.zeros((), device=weights[0].device)
        self._least_share = 1 - decay

    @torch.no_grad()
    def update(self) -> None:
        share = self._count.add_(1).reciprocal().clamp(min=self._least_share)
        for mean, weight in zip(self._means, self._weights, strict=True):
            mean.lerp_(weight, share.to(mean.dtype))

    def restart(self) -> None:
        self._count.zero_()

    def adopt(self) -> None:
        """Overwrite the weights with their average."""
        _copy(self._means, self._weights)

    def state_dict(self) -> dict[str, Any]:
        return {"means": self._means, "count": self._count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        _copy([*state["means"], state["count"]], [*self._means, self._count])


class RunningMean(TypedDict):
    """A mean of sets of weights, as plain values that a method's state can hold."""

    weights: dict[str, Tensor]
    count: Tensor


def empty_mean(model: nn.Module) -> RunningMean:
    trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    return {"weights": {name: torch.zeros_like(weight) for name, weight in trainable.items()}, "count": torch.zeros(())}


@torch.no_grad()
def include(mean: RunningMean, weights: Mapping[str, Tensor], count: Tensor | int = 1) -> None:
    """`weights` may itself be the mean of `count` sets."""
    share = count / mean["count"].add_(count)
    for name, value in mean["weights"].items():
        value.lerp_(weights[name], share.to(value.dtype))


@contextmanager
def restoring(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Afterwards they have the values that they had before."""
    before = [tensor.detach().clone() for tensor in tensors]
    try:
        yield
    finally:
        _copy(before, tensors)


@torch.no_grad()
def _copy(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)

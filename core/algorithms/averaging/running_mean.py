"""A mean of sets of weights, as plain values that a method's state can hold."""

from collections.abc import Mapping
from typing import TypedDict

import torch
from torch import Tensor, nn


class RunningMean(TypedDict):
    """The count is a tensor and all changes are in place, as a replayed step needs."""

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

"""Fitting BatchNorm's statistics to the mask that is evaluated, which is not the one that training drew."""

import copy
import math
from collections.abc import Iterable

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from shiftsweep.core.datasets import Environment
from shiftsweep.core.evaluation import Forward, rows_at_once

_ROWS = 2048


@torch.no_grad()
def fit_statistics(model: nn.Module, forward: Forward, environments: Iterable[Environment]) -> None:
    """Replace the running statistics by those of `forward` on training rows. Training does not read them."""
    # A layer that the model keeps in evaluation mode does read them, and stays as it is.
    layers = [m for m in model.train().modules() if isinstance(m, _BatchNorm) and m.training and m.track_running_stats]
    model.eval()
    if not layers:
        return
    parts = [environment.inputs for environment in environments]
    stride = math.ceil(sum(map(len, parts)) / _ROWS)
    rows = sum(map(len, parts)) // stride
    batches = min(math.ceil(rows / rows_at_once(parts[0])), max(1, max(map(len, parts)) // (2 * stride)))
    before = [(layer.momentum, copy.deepcopy(layer.num_batches_tracked)) for layer in layers]
    try:
        for layer in layers:
            layer.reset_running_stats()
            layer.train().momentum = None  # A plain mean over the batches.
        for batch in range(batches):
            # Each batch pools the environments, as in training.
            first = batch * stride
            forward(torch.cat([part[first :: batches * stride] for part in parts if first < len(part)]))
    finally:
        for layer, (momentum, count) in zip(layers, before, strict=True):
            layer.eval()
            layer.momentum, layer.num_batches_tracked = momentum, count

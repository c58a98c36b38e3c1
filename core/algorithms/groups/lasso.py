"""Fitting a linear layer under an L1 penalty, for any task."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from shiftsweep.core.tasks import Task

_ITERATIONS = 300


def fit_lasso(task: Task, features: Tensor, targets: Tensor, weights: Tensor, l1: float, mask: Tensor) -> Tensor:
    """Several fits at once, by accelerated proximal gradient descent (FISTA).

    Each minimises Σ_i weights_i·loss(W·x_i + b, y_i) + l1·‖W‖₁, with W zero outside `mask`. `features` has shape
    (fits, rows, features), and `targets` the fits' rows one after another. The result is [W, b] for each fit.
    """
    rows = pad(features, (0, 1), value=1)
    weighted = weights[:, None] * rows
    # The most that the loss can curve in the outputs.
    curvature = {"binary": 0.25, "multiclass": 0.5, "regression": 2 / task.outputs}[task.kind]
    rate = 1 / (curvature * torch.linalg.matrix_norm(weights.sqrt()[:, None] * rows, ord=2).square()[:, None, None])
    thresholds = rate * l1 * pad(rows.new_ones(features.shape[2]), (0, 1))
    allowed = pad(mask.to(rows.dtype), (0, 1), value=1)
    fitted = ahead = rows.new_zeros(len(rows), *allowed.shape)
    pace = 1.0
    for _ in range(_ITERATIONS):
        outputs = rows @ ahead.mT
        moved = ahead - rate * (task.loss_gradient(outputs.flatten(0, 1), targets).view_as(outputs).mT @ weighted)
        previous, fitted = fitted, allowed * (moved - moved.clamp(-thresholds, thresholds))
        earlier_pace, pace = pace, (1 + math.sqrt(1 + 4 * pace**2)) / 2
        ahead = fitted + (earlier_pace - 1) / pace * (fitted - previous)
    return fitted

"""The standard error of a score that comes from having only these rows. A subject's rows are not independent."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from shiftsweep.core.evaluation import metrics
from shiftsweep.core.evaluation.metrics import Metric
from shiftsweep.core.tasks import Task

_JACKKNIFE_PARTS = 20


def sampling_error(metric: Metric, outputs: Tensor, targets: Tensor, task: Task, subjects: Tensor | None) -> float:
    """Of a metric that is defined on these rows. It is NaN if too few of them decide it."""
    if metric is metrics.accuracy:
        return share_error(task.predict(outputs) == targets.long(), subjects)
    if (influence := next((found for known, found in _INFLUENCES if known is metric), None)) is None:
        return _jackknife(metric, outputs, targets, task, subjects)
    values = influence(outputs, targets, task).double()
    return float(values.std(correction=0)) * math.sqrt(_design_effect(values, subjects) / len(values))


def share_error(is_right: Tensor, subjects: Tensor | None) -> float:
    """From Agresti and Coull's share, so that a perfect score on few rows still has an error."""
    effect = _design_effect(is_right.double(), subjects)
    rows = len(is_right) / effect + 4
    share = (int(is_right.sum()) / effect + 2) / rows
    return math.sqrt(share * (1 - share) / rows)


def _design_effect(values: Tensor, subjects: Tensor | None) -> float:
    """How many rows are worth one independent row. If the values cannot tell, those of one subject are.

    An environment of one subject has only its rows' error. How subjects differ then shows between environments.
    """
    if subjects is None or len(subjects.unique()) == 1:
        return 1.0
    deviations, numbers = (values - values.mean()).cpu(), subjects.cpu().unique(return_inverse=True)[1]
    sums, independent = numbers.bincount(deviations), float(deviations.square().sum())
    if not independent:
        return len(values) / len(sums)
    return max(1.0, float(sums.square().sum()) * len(sums) / (len(sums) - 1) / independent)


def _jackknife(metric: Metric, outputs: Tensor, targets: Tensor, task: Task, subjects: Tensor | None) -> float:
    """It leaves out a share of the subjects at a time, which works for any metric."""
    units = torch.arange(len(targets))
    if subjects is not None and len(subjects.unique()) > 1:
        units = subjects.cpu().unique(return_inverse=True)[1]
    count = int(units.max()) + 1
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    parts = (order % _JACKKNIFE_PARTS)[units].to(outputs.device)
    kept = [parts != part for part in range(min(count, _JACKKNIFE_PARTS))] if count > 1 else []
    found = [float(value) for rows in kept if (value := metric(outputs[rows], targets[rows], task)) is not None]
    if len(found) < 2:
        return math.nan
    return float(torch.tensor(found, dtype=torch.float64).std(correction=0)) * math.sqrt(len(found) - 1)


def _of_rmse(outputs: Tensor, targets: Tensor, task: Task) -> Tensor:
    squares = (task.unit * (outputs.double() - targets.reshape(outputs.shape))).square().mean(dim=1)
    return squares / (2 * math.sqrt(squares.mean()) or 1)


def _of_mae(outputs: Tensor, targets: Tensor, task: Task) -> Tensor:
    return (task.unit * (outputs.double() - targets.reshape(outputs.shape))).abs().mean(dim=1)


def _of_balanced_accuracy(outputs: Tensor, targets: Tensor, task: Task) -> Tensor:
    classes = targets.long().cpu()
    is_right, sizes = (task.predict(outputs).cpu() == classes).double(), classes.bincount()
    recalls = classes.bincount(is_right) / sizes
    return (is_right - recalls[classes]) * len(classes) / sizes[classes] / sizes.count_nonzero()


def _of_auroc(outputs: Tensor, targets: Tensor, task: Task) -> Tensor:
    """DeLong's: each row's share of the pairs that are in order."""
    total = np.zeros(len(targets))
    rankings = list(metrics.rankings(outputs, targets, task))
    for scores, is_positive in rankings:
        for side, sign in ((is_positive, 1), (~is_positive, -1)):
            shares = metrics.outranked(scores[side], scores[~side]) / (~side).sum()
            total[side] += sign * (shares - shares.mean()) * len(side) / side.sum()
    return torch.from_numpy(total / len(rankings))


# To first order, a score moves as the mean of these values of the rows does.
_INFLUENCES: list[tuple[Metric, Callable[[Tensor, Tensor, Task], Tensor]]] = [
    (metrics.log_loss, lambda outputs, targets, task: task.losses(outputs.double(), targets)),
    (metrics.rmse, _of_rmse),
    (metrics.mae, _of_mae),
    (metrics.balanced_accuracy, _of_balanced_accuracy),
    (metrics.auroc, _of_auroc),
]

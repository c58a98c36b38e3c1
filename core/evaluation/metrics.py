"""The further metrics that a spec can ask for, by name. A new one is a function and an entry at the end."""

from collections.abc import Callable

import torch
from torch import Tensor

from shiftsweep.core.tasks import Task

# From one environment's outputs and targets to a number, or None where it is undefined.
# Higher is better, unless it has the attribute `higher_is_better = False`.
Metric = Callable[[Tensor, Tensor, Task], float | Tensor | None]


def auroc(outputs: Tensor, targets: Tensor, task: Task) -> float | None:
    """Undefined where there is one class. With several it is the mean of each against the rest."""
    classes = targets.long()
    if task.kind == "regression" or len(present := classes.unique().tolist()) < 2:
        return None
    if task.kind == "binary":
        return _auroc(outputs[:, 0], classes == 1)
    odds = outputs.double().log_softmax(dim=1)
    return sum(_auroc(odds[:, index], classes == index) for index in present) / len(present)


def _auroc(scores: Tensor, is_positive: Tensor) -> float:
    """The share of pairs of a positive and a negative that are in order. A tie counts half."""
    negatives, positives = scores[~is_positive].sort().values, scores[is_positive]
    below = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return int(below.sum()) / (2 * len(negatives) * len(positives))


def balanced_accuracy(outputs: Tensor, targets: Tensor, task: Task) -> float | None:
    """The mean recall of the classes that are present."""
    if task.kind == "regression":
        return None
    classes = targets.long()
    counts = torch.bincount(classes)
    hits = torch.bincount(classes[task.predict(outputs) == classes], minlength=len(counts))
    return float((hits[counts > 0].double() / counts[counts > 0]).mean())


def mae(outputs: Tensor, targets: Tensor, task: Task) -> float | None:
    """The mean absolute error, in the target's unit."""
    if task.kind != "regression":
        return None
    return float((task.unit * (outputs.double() - targets.reshape(outputs.shape))).abs().mean())


mae.higher_is_better = False  # type: ignore[attr-defined]


METRICS: dict[str, Metric] = {
    "auroc": auroc,
    "balanced_accuracy": balanced_accuracy,
    "mae": mae,
}

"""The metrics that a spec can ask for, by name. A new one is a function and an entry at the end."""

from collections.abc import Callable, Iterator
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftsweep.core.tasks import Task

# From one environment's outputs and targets to a number, or None where it is undefined.
# Higher is better, unless it has the attribute `higher_is_better = False`.
Metric = Callable[[Tensor, Tensor, Task], float | Tensor | None]
Floats = NDArray[np.float64]


def sign_of(metric: Metric) -> int:
    """What makes it better when higher."""
    return 1 if getattr(metric, "higher_is_better", True) else -1


def log_loss(outputs: Tensor, targets: Tensor, task: Task) -> float | None:
    """The mean negative log of the true class's probability."""
    return None if task.kind == "regression" else float(task.risk(outputs.double(), targets))


def rankings(outputs: Tensor, targets: Tensor, task: Task) -> Iterator[tuple[Floats, NDArray[np.bool_]]]:
    """Each row's score and whether it is a positive: once for two classes, and else for each against the rest.

    They are NumPy's, which sorts several times faster.
    """
    if (
        task.kind == "regression"
        or len(present := np.bincount(classes := targets.long().cpu().numpy()).nonzero()[0]) < 2
    ):
        return
    scores = outputs.detach().double().T.contiguous()
    if task.kind == "binary":
        yield scores[0].cpu().numpy() * (1 if task.positive_class else -1), classes == task.positive_class
    else:
        odds = scores.log_softmax(dim=0).cpu().numpy()
        yield from ((odds[index], classes == index) for index in present)


def outranked(scores: Floats, others: Floats) -> Floats:
    """For each score, how many of the others are below it. A tie counts half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(scores) + ordered.searchsorted(scores, "right")) / 2


def auroc(outputs: Tensor, targets: Tensor, task: Task) -> float | None:
    """The area under the ROC curve. Of more than two classes, the mean of each against the rest."""
    areas = []
    for scores, is_positive in rankings(outputs, targets, task):
        positives, negatives = np.sort(scores[is_positive]), scores[~is_positive]
        areas.append(float(outranked(positives, negatives).sum()) / (len(negatives) * len(positives)))
    return sum(areas) / len(areas) if areas else None


def average_precision(outputs: Tensor, targets: Tensor, task: Task) -> float | None:
    """The mean, over the positives, of the precision among the rows that score at least as high.

    Of two classes it is about the second in sorted order, or the first if that has under 20% of a user's rows.
    """
    means = []
    for scores, is_positive in rankings(outputs, targets, task):
        positives, everyone = np.sort(scores[is_positive]), np.sort(scores)
        hits, flagged = (len(rows) - rows.searchsorted(positives) for rows in (positives, everyone))
        means.append(float((hits / flagged).mean()))
    return fmean(means) if means else None


def accuracy(outputs: Tensor, targets: Tensor, task: Task) -> float | None:
    """The share of the rows whose class is predicted."""
    return None if task.kind == "regression" else task.score(outputs, targets)


def balanced_accuracy(outputs: Tensor, targets: Tensor, task: Task) -> float | None:
    """The mean recall of the classes that are present."""
    if task.kind == "regression":
        return None
    classes = targets.long()
    counts = torch.bincount(classes)
    hits = torch.bincount(classes[task.predict(outputs) == classes], minlength=len(counts))
    return float((hits[counts > 0].double() / counts[counts > 0]).mean())


def rmse(outputs: Tensor, targets: Tensor, task: Task) -> float | None:
    """The root mean squared error."""
    return task.score(outputs, targets) if task.kind == "regression" else None


def mae(outputs: Tensor, targets: Tensor, task: Task) -> float | None:
    """The mean absolute error, in the target's unit."""
    if task.kind != "regression":
        return None
    return float((task.unit * (outputs.double() - targets.reshape(outputs.shape))).abs().mean())


log_loss.higher_is_better = rmse.higher_is_better = mae.higher_is_better = False  # type: ignore[attr-defined]


METRICS: dict[str, Metric] = {
    "log_loss": log_loss,
    "auroc": auroc,
    "average_precision": average_precision,
    "accuracy": accuracy,
    "balanced_accuracy": balanced_accuracy,
    "rmse": rmse,
    "mae": mae,
}
OF_REGRESSIONS = (rmse, mae)
# These judge the predicted class. The others judge the probabilities or the values.
OF_DECISIONS = (accuracy, balanced_accuracy)
# These are only as sure as the rows outside the commonest class are many.
OF_EACH_CLASS = (auroc, average_precision, balanced_accuracy)

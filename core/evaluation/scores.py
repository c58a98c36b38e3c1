"""The scores beyond a task's own: those that a user's files are judged by, and those that a spec asks for."""

import math
from collections.abc import Mapping

from torch import Tensor

from shiftsweep.core.evaluation.metrics import METRICS, Metric
from shiftsweep.core.tasks import Task
from shiftsweep.errors import InputError, is_out_of_memory, one_line


def detailed_scores(task: Task, outputs: Tensor, targets: Tensor, is_training: bool = False) -> dict[str, float]:
    if is_training:  # These rows are many, so they get only what tells a trained model from a guess.
        return measure({"balanced_accuracy": METRICS["balanced_accuracy"]}, task, outputs, targets)
    first = "mae" if task.kind == "regression" else "balanced_accuracy"
    return measure({first: METRICS[first], "score_stderr": _stderr, "auroc": METRICS["auroc"]}, task, outputs, targets)


def measure(metrics: Mapping[str, Metric], task: Task, outputs: Tensor, targets: Tensor) -> dict[str, float]:
    found = {}
    for name, metric in metrics.items():
        try:
            # Copies, so that a metric which works in place cannot change the data.
            if (value := metric(outputs.clone(), targets.clone(), task)) is not None:
                found[name] = float(value)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"the metric {name} gave no number: {one_line(error)}") from error
    return found


def _stderr(outputs: Tensor, targets: Tensor, task: Task) -> float:
    """The error of the task's own score that comes from having only these rows."""
    rows = len(targets)
    if task.kind == "regression":
        squares = (task.unit * (outputs.double() - targets.reshape(outputs.shape))).square().mean(dim=1)
        return float(squares.std(correction=0)) / (2 * math.sqrt(squares.mean()) or 1) / math.sqrt(rows)
    return accuracy_stderr(int((task.predict(outputs) == targets.long()).sum()), rows)


def accuracy_stderr(right: float, rows: int) -> float:
    """From Agresti and Coull's share, so that a perfect score on few rows still has an error."""
    share = (right + 2) / (rows + 4)
    return math.sqrt(share * (1 - share) / (rows + 4))

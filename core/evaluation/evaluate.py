"""Measuring a model on every split."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from shiftsweep.core.datasets import Splits
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.evaluation.metrics import Metric
from shiftsweep.core.evaluation.mistakes import note_mistakes, worst_group
from shiftsweep.core.evaluation.scores import accuracy_stderr, detailed_scores, measure
from shiftsweep.core.tasks import Task
from shiftsweep.errors import InputError

# (split, environment, metric) to value.
Metrics = dict[tuple[str, str, str], float]
Forward = Callable[[Tensor], Tensor]

# The most rows and input values in one forward pass. On a GPU, small passes are all launch time.
_CPU_CHUNK, _GPU_CHUNK = (2048, 2**22), (2**15, 2**23)


class DivergedError(ArithmeticError):
    """The loss became NaN or infinite."""


def require_finite(loss: float, steps_done: int) -> float:
    if not math.isfinite(loss):
        raise DivergedError(f"the loss became {loss} after {steps_done} steps")
    return loss


def checked_outputs(outputs: Tensor, rows: int, columns: int) -> Tensor:
    if outputs.shape != (rows, columns) and (*outputs.shape, 1) != (rows, columns):
        raise InputError(f"the model returned shape {tuple(outputs.shape)}, but the task needs {(rows, columns)}")
    return outputs.reshape(rows, columns)


def rows_at_once(inputs: Tensor | LazyRows, device: torch.device | None = None) -> int:
    rows, values = _GPU_CHUNK if (device or inputs.device).type == "cuda" else _CPU_CHUNK
    return max(1, min(rows, values // max(1, math.prod(inputs.shape[1:]))))


@torch.no_grad()
def outputs_for(forward: Forward, inputs: Tensor | LazyRows) -> Tensor:
    return torch.cat([forward(chunk) for chunk in inputs.split(rows_at_once(inputs))])


def evaluate(forward: Forward, splits: Splits, further: Mapping[str, Metric] | None = None) -> Metrics:
    task = splits.task
    # One environment's flipped rows are often another's inputs.
    known: dict[int, Tensor] = {}

    def outputs_once(inputs: Tensor | LazyRows) -> Tensor:
        if id(inputs) not in known:
            known[id(inputs)] = outputs_for(forward, inputs)
        return known[id(inputs)]

    # Fractions. Their numerators are read back together, so that a GPU is waited for once.
    found: dict[tuple[str, str, str], tuple[Tensor | float, int]] = {}
    for split, name, environment in splits.environments():
        outputs = outputs_once(environment.inputs)
        found[split, name, task.score_name] = task.tally(outputs, environment.targets)
        found[split, name, "loss"] = task.risk(outputs, environment.targets), 1
        scores = detailed_scores(task, outputs, environment.targets, split == "train") if splits.detailed else {}
        scores |= measure(further or {}, task, outputs, environment.targets)
        if splits.notes_mistakes and split == "test":
            scores |= note_mistakes(task, outputs, environment.targets)
        if environment.attributes is not None and task.kind != "regression":
            found[split, name, "worst_group_accuracy"] = counts = worst_group(task, outputs, environment)
            if splits.detailed and split == "test":
                found[split, name, "worst_group_stderr"] = accuracy_stderr(*counts), 1
        found |= {(split, name, metric): (value, 1) for metric, value in scores.items()}
        if environment.flipped is not None and task.kind != "regression":
            changed = task.predict(outputs) != task.predict(outputs_once(environment.flipped))
            found[split, name, "flip_rate"] = changed.sum(), len(environment)
    trained_on = splits.train.values()
    predictions = torch.cat([task.predict(outputs_once(environment.inputs)) for environment in trained_on])
    targets = torch.cat([environment.targets.reshape(len(environment), -1) for environment in trained_on])
    found["model", "all", "prediction_spread"] = _spread(task, predictions) / _spread(task, targets).clamp(min=1e-30), 1
    read = iter(torch.stack([top.double() for top, _ in found.values() if isinstance(top, Tensor)]).tolist())
    return {key: (next(read) if isinstance(top, Tensor) else top) / rows for key, (top, rows) in found.items()}


def _spread(task: Task, values: Tensor) -> Tensor:
    """The standard deviation, or the share of rows outside the commonest class. It is 0 for a constant."""
    if task.kind == "regression":
        return values.double().std(dim=0, correction=0).mean()
    classes = values.flatten().long()
    counts = classes.new_zeros(max(2, task.outputs)).index_add_(0, classes, torch.ones_like(classes))
    return 1 - counts.max().double() / len(classes)

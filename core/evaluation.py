"""Measuring a model on every split."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from shiftsweep.core.datasets import Splits
from shiftsweep.errors import InputError

# (split, environment, metric) to value.
Metrics = dict[tuple[str, str, str], float]
Forward = Callable[[Tensor], Tensor]

_CHUNK_ROWS = 2048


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


@torch.no_grad()
def evaluate(forward: Forward, splits: Splits) -> Metrics:
    task = splits.task
    # One environment's flipped rows are often another's inputs.
    known: dict[int, Tensor] = {}

    def outputs_for(inputs: Tensor) -> Tensor:
        if id(inputs) not in known:
            known[id(inputs)] = torch.cat([forward(chunk) for chunk in inputs.split(_CHUNK_ROWS)])
        return known[id(inputs)]

    metrics: Metrics = {}
    for split, name, environment in splits.environments():
        outputs = outputs_for(environment.inputs)
        metrics[split, name, task.score_name] = task.score(outputs, environment.targets)
        metrics[split, name, "loss"] = float(task.risk(outputs, environment.targets))
        if environment.flipped is not None and task.kind != "regression":
            changed = task.predict(outputs) != task.predict(outputs_for(environment.flipped))
            metrics[split, name, "flip_rate"] = int(changed.sum()) / len(environment)
    return metrics

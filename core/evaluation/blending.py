"""A weighted average of several models' predictions, and finding its weights."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from shiftsweep.core.datasets import Splits
from shiftsweep.core.evaluation.calibration import fit_adjustment
from shiftsweep.core.evaluation.evaluate import Objective, scoring_task
from shiftsweep.core.evaluation.metrics import sign_of
from shiftsweep.core.evaluation.scores import Predictions
from shiftsweep.core.tasks import Task

_ROUNDS = 20


def blend(outputs: Tensor, weights: Tensor, task: Task) -> Tensor:
    """`outputs` has a model in each row. It gives the mean of their values, or the logits of their mean probability."""
    weights = weights.to(outputs.dtype)[:, None, None]
    if task.kind == "regression":
        return (weights * outputs).sum(dim=0)
    if task.kind == "multiclass":
        return (outputs.log_softmax(dim=2) + weights.log()).logsumexp(dim=0)
    return (logsigmoid(outputs) + weights.log()).logsumexp(dim=0) - (logsigmoid(-outputs) + weights.log()).logsumexp(
        dim=0
    )


def fit_weights(outputs: Tensor, loss: Callable[[Tensor], float], task: Task) -> Tensor:
    """Adds whichever model lowers `loss` most, again and again, and keeps the best round (Caruana et al. 2004).

    Weights in such coarse steps fit few validation rows less closely than free ones would.
    """
    counts, rounds = torch.zeros(len(outputs), dtype=torch.float64), []
    for total in range(1, _ROUNDS + 1):
        options = counts + torch.eye(len(outputs))
        losses = [loss(blend(outputs, option / total, task)) for option in options]
        counts = options[losses.index(min(losses))]
        rounds.append((min(losses), counts / total))
    return min(rounds, key=lambda pair: pair[0])[1]


def validation_loss(outputs: Tensor, targets: Tensor, splits: Splits, objective: Objective | None) -> float:
    """Of raw outputs for the validation rows, by the objective's metric once they are adjusted. Lower is better."""
    task = scoring_task(splits)
    if objective is None:
        return float(task.risk(outputs, targets))
    adjustment = fit_adjustment(outputs, targets, task, objective.decide_by(splits))
    predictions = Predictions(task, adjustment.apply(outputs), adjustment.deciding(outputs), targets)
    score = predictions.measure({objective.name: objective.metric}).get(objective.name, math.nan)
    return math.inf if math.isnan(score) else -sign_of(objective.metric) * score

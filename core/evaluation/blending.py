"""A weighted average of several models' predictions, and finding its weights."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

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


def fit_weights(outputs: Tensor, targets: Tensor, task: Task) -> Tensor:
    """Adds whichever model lowers the loss most, again and again, and keeps the best round (Caruana et al. 2004).

    Weights in such coarse steps fit few validation rows less closely than free ones would.
    """
    counts, rounds = torch.zeros(len(outputs), dtype=torch.float64), []
    for total in range(1, _ROUNDS + 1):
        options = counts + torch.eye(len(outputs))
        losses = torch.stack([task.risk(blend(outputs, option / total, task), targets) for option in options])
        counts = options[losses.argmin()]
        rounds.append((float(losses.min()), counts / total))
    return min(rounds, key=lambda pair: pair[0])[1]

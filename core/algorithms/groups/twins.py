"""XRM's twins: two linear classifiers that learn from different rows and relabel each other's."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

_MOMENTUM = 0.9


@dataclass(frozen=True)
class Twins:
    """`weights` has shape (2, classes, features + 1). `labels` are the rows' working labels at the end."""

    weights: Tensor
    labels: Tensor

    def either_errs(self, features: Tensor, targets: Tensor) -> Tensor:
        predictions = (self.weights @ pad(features, (0, 1), value=1).T).argmax(dim=1)
        return (predictions != targets).any(dim=0)


def train_twins(
    features: Tensor, targets: Tensor, classes: int, lr: float, steps: int, random: torch.Generator
) -> Twins:
    """Full-batch SGD with momentum, from zero, on the sum over the classes of the mean loss of each row's own twin.

    After each step a row takes the other twin's prediction as its label, with chance (p − 1/C)·C/(C − 1).
    """
    rows, labels = pad(features, (0, 1), value=1), targets.long()
    is_first = (torch.rand(len(rows), generator=random) < 0.5).to(rows.device)
    owned = torch.stack([is_first, ~is_first])[:, None]
    weights = rows.new_zeros(2, classes, rows.shape[1])
    velocity = torch.zeros_like(weights)
    for _ in range(steps):
        chances = (weights @ rows.T).softmax(dim=1)
        wanted = one_hot(labels, classes).T.to(rows.dtype)
        velocity = _MOMENTUM * velocity + (owned * (chances - wanted) / wanted.sum(dim=1)[labels]) @ rows
        weights = weights - lr * velocity
        confidence, predicted = torch.where(is_first, chances[1], chances[0]).max(dim=0)
        draws = torch.rand(len(rows), generator=random).to(rows.device)
        labels = torch.where(draws < (confidence * classes - 1) / (classes - 1), predicted, labels)
    return Twins(weights, labels)

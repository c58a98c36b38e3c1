from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from shiftsweep.core.algorithms.groups.by_row import renumbered
from shiftsweep.core.datasets import Splits
from shiftsweep.core.engine.batches import BatchLayout, Joined
from shiftsweep.core.groups.inferred import classes_of, count_classes
from shiftsweep.core.training.algorithm import Algorithm
from shiftsweep.core.training.step_outputs import StepOutputs, joined_pass
from shiftsweep.core.training.trainer import Trainer


@dataclass(frozen=True)
class LogitAdjustment(Algorithm):
    """Trains on logits + log P(attribute | class, environment), so the model has nothing to gain from the attribute.

    That is logit adjustment (Menon et al. 2021) for groups, as in logit correction (Liu et al. 2023). A regression
    weights its rows instead, so that the attributes count equally within each half of the target.

    Predictions need no attribute. It keeps the class rates, and `balance: groups` would correct twice.
    """

    needs_groups = True
    seeks_invariance = True

    def setup(self, trainer: Trainer) -> dict[str, Any]:
        data = Splits(task=trainer.task, train=trainer.train, val=trainer.train, test={})
        attributes, count = renumbered(
            [env.attributes.cpu() for env in data.train.values() if env.attributes is not None]
        )
        classes = [classes_of(data, env) for env in data.train.values()]
        shape = count, count_classes(data)
        counts = [_count_pairs(*pair, shape) for pair in zip(attributes, classes, strict=True)]
        if trainer.task.kind == "regression":
            table = _balancing_weights(counts)
            return {"adjustment.weights": [table[pair] for pair in zip(attributes, classes, strict=True)]}
        tables = [_log_likelihoods(own) for own in counts]
        if trainer.task.kind == "binary":
            tables = [table[:, 1:] - table[:, :1] for table in tables]
        return {"adjustment.attributes": attributes, "adjustment.offsets": tables}

    def loss(self, step: StepOutputs) -> Tensor:
        if (joined := joined_pass(step)) and isinstance(step.rows, Joined):
            return _joined_loss(step, step.rows.whole, *joined)
        if step.task.kind == "regression":
            weighted = zip(step.state["adjustment.weights"], step.rows, step.losses, strict=True)
            return torch.stack([(weights[rows] * losses).mean() for weights, rows, losses in weighted]).mean()
        tables = zip(step.state["adjustment.offsets"], step.state["adjustment.attributes"], step.rows, strict=True)
        offsets = [table[attributes[rows]] for table, attributes, rows in tables]
        parts = zip(step.outputs, offsets, step.targets, strict=True)
        return torch.stack([step.task.risk(outputs + offset, targets) for outputs, offset, targets in parts]).mean()


def _joined_loss(step: StepOutputs, rows: Tensor, layout: BatchLayout, outputs: Tensor, targets: Tensor) -> Tensor:
    if step.task.kind == "regression":
        weights = layout.take(step.state["adjustment.weights"], rows)
        return layout.means(weights * step.task.losses(outputs, targets)).mean()
    attributes = layout.take(step.state["adjustment.attributes"], rows)
    offsets = torch.stack(step.state["adjustment.offsets"])[layout.owners, attributes]
    return layout.means(step.task.losses(outputs + offsets, targets)).mean()


def _count_pairs(attributes: Tensor, classes: Tensor, shape: tuple[int, int]) -> Tensor:
    counts = (attributes * shape[1] + classes).bincount(minlength=shape[0] * shape[1])
    return counts.reshape(shape).to(torch.get_default_dtype())


def _log_likelihoods(counts: Tensor) -> Tensor:
    """log P(attribute | class). Each class gets one more row, spread as the attributes are, so no pair is ruled out."""
    smoothed = counts + counts.sum(dim=1, keepdim=True).clamp(min=1) / counts.sum()
    return (smoothed / smoothed.sum(dim=0)).log()


def _balancing_weights(counts: list[Tensor]) -> Tensor:
    """They average 1 in each class. The environments are pooled, as one alone may have very few rows of a pair."""
    shares = torch.stack([own / own.sum() for own in counts]).mean(dim=0)
    return shares.sum(dim=0) / ((shares > 0).sum(dim=0) * shares)

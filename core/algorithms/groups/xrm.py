from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from shiftsweep.core.algorithms.groups.by_row import group_means, in_batch, renumbered, subjects_of
from shiftsweep.core.algorithms.groups.group_dro import group_risks, grouped_loss, grouped_state
from shiftsweep.core.checks import check_positive, check_range
from shiftsweep.core.datasets import Environment
from shiftsweep.core.evaluation.evaluate import Metrics
from shiftsweep.core.seeding import stream
from shiftsweep.core.settings import Ranges
from shiftsweep.core.training.algorithm import Algorithm
from shiftsweep.core.training.step_outputs import StepOutputs
from shiftsweep.core.training.timeline import Change
from shiftsweep.core.training.trainer import Trainer

_TWIN_MOMENTUM = 0.9


@dataclass(frozen=True)
class XRM(Algorithm):
    """Cross-risk minimisation (Pezeshki et al. 2024): GroupDRO on class × environment, with inferred environments.

    A row is in the second environment if either of two linear twins gets it wrong. With `xrm_dro_lr` = 0 the groups
    keep equal weights, which is plain balancing.

    Each twin trains on half of the rows, whose labels flip towards the other twin's confident predictions. The twins'
    settings are fixed, where the authors search them.
    """

    xrm_dro_lr: float = 0.01
    xrm_twin_steps: int = 100
    xrm_twin_lr: float = 0.3
    needs_classes = True
    search_ranges: ClassVar[Ranges] = {"xrm_dro_lr": {"log": [1e-3, 0.1], "against_shortcuts": True}}

    def __post_init__(self) -> None:
        check_range("xrm_dro_lr", self.xrm_dro_lr, 0)
        check_range("xrm_twin_steps", self.xrm_twin_steps, 1, 100_000)
        check_positive("xrm_twin_lr", self.xrm_twin_lr)

    def timeline(self, steps: int) -> Sequence[Change]:
        # Not in `setup`, which runs again at each resumption.
        return [Change(0, "environments are inferred", needs_time=False)]

    def on_change(self, change: Change, trainer: Trainer) -> None:
        environments = [*trainer.train.values(), *trainer.own_val]
        seen, count = [_features(trainer, env) for env in environments], len(trainer.train)
        features, targets = torch.cat(seen[:count]), torch.cat([env.targets for env in environments[:count]])
        # With a mean squared length of 1, one rate suits any number of features.
        mean, length = features.mean(dim=0), features.var(dim=0, correction=0).sum().sqrt().clamp(min=1e-12)
        classes, random = max(2, trainer.task.outputs), stream(trainer.seed, "xrm twins")
        scaled, subjects = (features - mean) / length, subjects_of(trainer.train.values())
        twins = train_twins(scaled, targets, classes, self.xrm_twin_lr, self.xrm_twin_steps, random, subjects)
        errors = [
            twins.either_errs((x - mean) / length, env.targets) for x, env in zip(seen, environments, strict=True)
        ]
        groups = [2 * env.targets.long() + wrong for env, wrong in zip(environments, errors, strict=True)]
        trainer.state |= grouped_state(groups[:count])
        trainer.state["xrm.val_groups"] = torch.cat(groups[count:])
        trainer.state["xrm.flipped"] = float((twins.labels != targets).float().mean())

    def loss(self, step: StepOutputs) -> Tensor:
        # A rare group is absent from many batches, so it counts for more in those that have it.
        groups = in_batch(step.state["dro.groups"], step)
        is_present = group_means(torch.ones_like(torch.cat(step.losses)), groups, step.state["dro.count"])
        step.state["xrm.appearances"] = appearances = step.state.get("xrm.appearances", 0) + is_present
        risks = group_risks(step) * ((step.number_tensor + 1) / appearances.clamp(min=1))
        return grouped_loss(step, risks, self.xrm_dro_lr)

    def evaluation_metrics(self, trainer: Trainer) -> Metrics:
        if "xrm.val_groups" not in trainer.state:
            return {}
        right = torch.cat([trainer.task.predict(trainer.predict(env.inputs)) == env.targets for env in trainer.own_val])
        (groups,), count = renumbered([trainer.state["xrm.val_groups"]])
        return {
            ("model", "all", "flipped_labels"): trainer.state["xrm.flipped"],
            ("model", "all", "inferred_group_accuracy"): float(group_means(right.float(), groups, count).mean()),
        }


def _features(trainer: Trainer, env: Environment) -> Tensor:
    """Rows of a table or of frozen features as they are, since an untrained network would only blur them."""
    if len(trainer.input_shape) == 1 and env.inputs.is_floating_point():
        return env.inputs[:]
    return trainer.features(env.inputs)


@dataclass(frozen=True)
class Twins:
    """Two linear classifiers that learn from different rows and relabel each other's.

    `weights` has shape (2, classes, features + 1). `labels` are the rows' working labels at the end.
    """

    weights: Tensor
    labels: Tensor

    def either_errs(self, features: Tensor, targets: Tensor) -> Tensor:
        predictions = (self.weights @ pad(features, (0, 1), value=1).T).argmax(dim=1)
        return (predictions != targets).any(dim=0)


def train_twins(
    features: Tensor,
    targets: Tensor,
    classes: int,
    lr: float,
    steps: int,
    random: torch.Generator,
    subjects: Tensor | None = None,
) -> Twins:
    """Full-batch SGD with momentum, from zero, on the sum over the classes of the mean loss of each row's own twin.

    After each step a row takes the other twin's prediction as its label, with chance (p − 1/C)·C/(C − 1).
    The rows of one of the `subjects`, which are numbered from 0, belong to one twin.
    """
    rows, labels = pad(features, (0, 1), value=1), targets.long()
    owners = torch.arange(len(rows)) if subjects is None else subjects
    is_first = (torch.rand(int(owners.max()) + 1, generator=random) < 0.5)[owners].to(rows.device)
    owned = torch.stack([is_first, ~is_first])[:, None]
    weights = rows.new_zeros(2, classes, rows.shape[1])
    velocity = torch.zeros_like(weights)
    for _ in range(steps):
        chances = (weights @ rows.T).softmax(dim=1)
        wanted = one_hot(labels, classes).T.to(rows.dtype)
        velocity = _TWIN_MOMENTUM * velocity + (owned * (chances - wanted) / wanted.sum(dim=1)[labels]) @ rows
        weights = weights - lr * velocity
        confidence, predicted = torch.where(is_first, chances[1], chances[0]).max(dim=0)
        draws = torch.rand(len(rows), generator=random).to(rows.device)
        labels = torch.where(draws < (confidence * classes - 1) / (classes - 1), predicted, labels)
    return Twins(weights, labels)

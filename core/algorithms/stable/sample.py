"""The rows that a judge sees."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from shiftsweep.core.algorithms.baselines.base import pooled_targets
from shiftsweep.core.algorithms.stable.judge import Judge
from shiftsweep.core.datasets import Environment
from shiftsweep.core.tasks import Task

_ROWS, _LEAST_ROWS_OF_A_SITE = 6000, 200
# The rarer ones are taken as one.
_CLASSES = 10


class Sample:
    """Some rows of each environment, on the CPU."""

    def __init__(self, task: Task, environments: Sequence[Environment]) -> None:
        parts = [_draw(rows, max(_LEAST_ROWS_OF_A_SITE, _ROWS // len(environments))) for rows in environments]
        self.inputs = torch.cat([rows.inputs[:].reshape(len(rows), -1) for rows in parts]).cpu()
        self.targets, self._has_classes = pooled_targets(task, parts), task.kind != "regression"
        self.sites = torch.repeat_interleave(torch.tensor([len(rows) for rows in parts]))
        subjects = [torch.arange(len(rows)) if rows.subjects is None else rows.subjects.cpu() for rows in parts]
        self._subjects = torch.cat(subjects).long()

    def judge(self, widths: list[int]) -> Judge | None:
        """`widths` has the number of inputs of each column. None with one environment, or one value of the target."""
        if not self.sites.any() or (self.targets == self.targets[0]).all():
            return None
        targets = _one_hot(self.targets) if self._has_classes else self.targets
        arrays = [column.numpy() for column in self.inputs.split(widths, dim=1)]
        return Judge(arrays, targets.numpy(), self._has_classes, self.sites.numpy(), self._subjects.numpy())


def _draw(environment: Environment, most: int) -> Environment:
    """With each subject's rows together."""
    rows = torch.randperm(len(environment))[:most]
    if environment.subjects is not None:
        rows = rows[environment.subjects.cpu()[rows].argsort(stable=True)]
    return environment.take(rows)


def _one_hot(classes: Tensor) -> Tensor:
    ranks = classes.bincount().argsort(descending=True, stable=True).argsort()
    return nn.functional.one_hot(ranks[classes].clamp_max(_CLASSES - 1)).double()

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from shiftsweep.core.tasks import Task
from shiftsweep.errors import InputError


@dataclass(frozen=True)
class StepOutputs:
    """The model's outputs and the targets of one step, a tensor for each training environment."""

    task: Task
    outputs: Sequence[Tensor]
    targets: Sequence[Tensor]
    is_minibatch: bool = False

    @cached_property
    def risks(self) -> Tensor:
        return torch.stack([self.task.risk(*pair) for pair in zip(self.outputs, self.targets, strict=True)])


class Penalty(Protocol):
    def __call__(self, step: StepOutputs) -> Tensor: ...


@dataclass(frozen=True)
class OwnPenalty:
    """Stands in for the user's penalty where a recipe is only looked at."""

    def __call__(self, step: StepOutputs) -> Tensor:
        raise InputError("this method needs a penalty of your own: `make_recipe(method, penalty=...)`")

"""What a method's loss is computed from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from shiftsweep.core.engine.batches import BatchLayout, Joined
from shiftsweep.core.tasks import Task
from shiftsweep.errors import InputError


class NoFeatures(tuple[Tensor, ...]):
    """A loop over an empty tuple would give a penalty of zero without a word."""

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError("`step.features` was read, but the method or penalty does not set `needs_features = True`")

    __iter__ = __getitem__ = _refuse


@dataclass(frozen=True)
class StepOutputs:
    """One step's forward pass. Each sequence has a tensor for each training environment, in the data set's order."""

    task: Task
    """The `Task`."""
    outputs: Sequence[Tensor]
    """The model's outputs, of shape (rows, outputs). A classifier's are logits, and a binary task has one."""
    targets: Sequence[Tensor]
    """The targets of those rows."""
    is_minibatch: bool = False
    """Whether the step uses a minibatch, and not all rows."""
    state: dict[str, Any] = field(default_factory=dict)
    """What the method keeps from step to step, which every checkpoint holds."""
    features: Sequence[Tensor] = NoFeatures()
    """The inputs of the last linear layer, for a method with `needs_features`."""
    rows: Sequence[Tensor] = ()
    """The indices of the batch's rows in their environment."""
    number: int = 0
    """The steps done since the start or the last restart."""
    l2_term: Callable[[], Tensor | float] = float
    """`l2_term()` is l2·‖θ‖², over the model's parameters."""
    make_number_tensor: Callable[[], Tensor] = field(default=partial(torch.zeros, ()))
    log: Callable[[str, Tensor | float], None] = field(default=lambda name, value: None)
    """`log(name, value)` adds a number, or a tensor with one or one for each environment, to the training log.

    Give a tensor as it is, since `.item()` stops a GPU from replaying. A step takes up to 100 names.
    """

    @property
    def number_tensor(self) -> Tensor:
        """`number` as a tensor on the trial's device. A step that computes with this can be replayed."""
        return self.make_number_tensor()

    @cached_property
    def risks(self) -> Tensor:
        """One tensor with the mean loss in each environment."""
        if joined := joined_pass(self):
            layout, outputs, targets = joined
            return layout.means(self.task.losses(outputs, targets))
        return torch.stack([self.task.risk(*pair) for pair in zip(self.outputs, self.targets, strict=True)])

    @cached_property
    def losses(self) -> list[Tensor]:
        """The loss of each row."""
        return [self.task.losses(*pair) for pair in zip(self.outputs, self.targets, strict=True)]


def joined_pass(step: StepOutputs) -> tuple[BatchLayout, Tensor, Tensor] | None:
    """With many environments on a CPU: which rows are whose, and all outputs and all targets as one tensor each."""
    if isinstance(step.outputs, Joined) and isinstance(step.targets, Joined):
        return step.outputs.layout, step.outputs.whole, step.targets.whole
    return None


def checked_loss(value: object, what: str) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise InputError(f"the {what} returned {found}, and must return a tensor of one number")
    if not value.requires_grad and bool(value):
        raise InputError(
            f"the {what} has no gradient, so it could not act; compute it from the step's outputs or risks"
        )
    return value.reshape(())

"""What is predicted, and so which loss and which score apply."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from shiftsweep.core.checks import check_choices, check_range


@dataclass(frozen=True)
class Task:
    """What is predicted. A model's outputs have shape (rows, `outputs`).

    `binary` has one logit and targets 0 or 1. `multiclass` has a logit for each class and class indices as targets.
    `regression` has a target for each output.
    """

    kind: Literal["binary", "multiclass", "regression"]
    """`binary`, `multiclass` or `regression`."""
    outputs: int = 1
    """The number of the model's outputs for one row."""
    unit: float = 1.0
    """What a regression's targets were divided by. Errors are multiplied by it before they are reported."""
    floor: float | None = None
    """0 in the targets' coding, if none is negative."""
    positive_class: int = 1
    """The one of two classes that average precision is about."""

    def __post_init__(self) -> None:
        check_choices(self, Task)
        if self.kind == "binary":
            check_range("outputs", self.outputs, 1, 1)
        else:
            check_range("outputs", self.outputs, 2 if self.kind == "multiclass" else 1)

    @property
    def score_name(self) -> str:
        return "rmse" if self.kind == "regression" else "accuracy"

    def risk(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean loss over the rows."""
        if self.kind == "multiclass":
            return functional.cross_entropy(outputs, targets.long())
        if self.kind == "binary":
            return functional.binary_cross_entropy_with_logits(outputs, _like(outputs, targets))
        return functional.mse_loss(outputs, _like(outputs, targets))

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The loss of each row: cross-entropy for classes, and squared error for a regression."""
        if self.kind == "multiclass":
            return functional.cross_entropy(outputs, targets.long(), reduction="none")
        loss = functional.binary_cross_entropy_with_logits if self.kind == "binary" else functional.mse_loss
        return loss(outputs, _like(outputs, targets), reduction="none").mean(dim=1)

    def loss_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The derivative of each row's loss with respect to its outputs."""
        if self.kind == "multiclass":
            classes = torch.arange(self.outputs, device=outputs.device)
            return outputs.softmax(dim=1) - (targets[:, None] == classes).to(outputs.dtype)
        if self.kind == "binary":
            return outputs.sigmoid() - _like(outputs, targets)
        return 2 * (outputs - _like(outputs, targets)) / self.outputs

    def predict(self, outputs: Tensor) -> Tensor:
        """The predicted class of each row. For a regression, the outputs themselves."""
        if self.kind == "multiclass":
            return outputs.argmax(dim=1)
        return (outputs[:, 0] > 0).long() if self.kind == "binary" else outputs

    def score(self, outputs: Tensor, targets: Tensor) -> float:
        """Accuracy, or the root mean squared error of a regression."""
        total, rows = self.tally(outputs, targets)
        return float(total) / rows

    def tally(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, int]:
        """The score as a fraction whose numerator is still on the device."""
        if self.kind == "regression":
            return self.unit * self.risk(outputs, targets).sqrt().double(), 1
        return torch.count_nonzero(self.predict(outputs) == targets.reshape(-1)), len(targets)


def _like(outputs: Tensor, targets: Tensor) -> Tensor:
    return targets.to(outputs.dtype).reshape(outputs.shape)

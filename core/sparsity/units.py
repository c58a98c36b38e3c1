"""Where a model's hidden units, channels and attention heads lie in its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

# The most channels that a CPU's convolution takes at once. With fewer and a stride, oneDNN's gradient of a 1×1
# convolution writes past its buffer (its issue 6035).
VECTOR_CHANNELS = 16
_ATTRIBUTE = "_shiftsweep_units"


@dataclass(frozen=True)
class Axis:
    """One dimension of the tensor `name`, with an equal block for each unit, and all of that `repeats` times over.

    It `reads` the units if it is the inputs of a linear layer or a convolution.
    """

    name: str
    dim: int
    size: int
    reads: bool = False
    repeats: int = 1

    def spread(self, by_unit: Tensor) -> Tensor:
        """From a value for each unit to one for each place."""
        return by_unit[:, None].expand(self.repeats, -1, self.size // self.repeats // len(by_unit)).flatten()

    def across(self, by_unit: Tensor, ndim: int) -> Tensor:
        """The same, shaped to multiply the tensor."""
        return self.spread(by_unit).view([-1 if dim == self.dim else 1 for dim in range(ndim)])

    def sum_by_unit(self, tensor: Tensor, count: int) -> Tensor:
        return tensor.movedim(self.dim, 0).reshape(self.repeats, count, -1).sum(dim=(0, 2))


@dataclass(frozen=True)
class Group:
    """`count` units, each of which goes from all `axes` at once. A residual connection puts many layers in one group.

    With fewer than `least_trained` units, the backward pass of one of its layers is unsafe.
    """

    count: int
    axes: tuple[Axis, ...]
    least_trained: int = 1

    def sum_over_readers(self, tensors: Mapping[str, Tensor]) -> Tensor:
        sums = [axis.sum_by_unit(tensors[axis.name], self.count) for axis in self.axes if axis.reads]
        return torch.stack(sums).sum(dim=0)


@dataclass(frozen=True)
class Units:
    """`operations` has the multiply-adds of each maskable weight tensor for one row."""

    groups: tuple[Group, ...]
    operations: Mapping[str, float]

    def attach(self, model: nn.Module) -> None:
        """Whoever runs or exports the model under its masks can then cut it."""
        setattr(model, _ATTRIBUTE, self)

    @staticmethod
    def forget(model: nn.Module) -> None:
        vars(model).pop(_ATTRIBUTE, None)

    @staticmethod
    def of(model: nn.Module) -> "Units | None":
        return getattr(model, _ATTRIBUTE, None)

"""A mask over the input's columns instead of the weights."""

import math
from collections import OrderedDict
from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from shiftsweep.core.sparsity.masking import MaskedModel
from shiftsweep.errors import SettingError

GATE = "gate.weight"


class ColumnGate(nn.Module):
    """Multiplies each input by its column's factor. The mask acts on the factors, which are 1, or 0 to bar a column."""

    owners: Tensor

    def __init__(self, input_shape: tuple[int, ...], columns: Mapping[str, int] | None) -> None:
        super().__init__()
        widths = torch.tensor(list(columns.values()) if columns else [1] * math.prod(input_shape))
        self.weight = nn.Parameter(torch.ones(len(widths)), requires_grad=False)
        self.register_buffer("owners", torch.repeat_interleave(widths).view(input_shape), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.weight[self.owners]


def behind_gate(model: nn.Module, input_shape: tuple[int, ...], columns: Mapping[str, int] | None) -> nn.Module:
    return nn.Sequential(OrderedDict(gate=ColumnGate(input_shape, columns), model=model))


def bar_all_but(model: nn.Module, columns: Collection[int]) -> None:
    factors = model.get_parameter(GATE)
    factors.data[[column for column in range(len(factors)) if column not in columns]] = 0


def column_of_each_input(model: nn.Module) -> Tensor:
    """For a model from `behind_gate`."""
    return model.get_buffer("gate.owners").flatten().cpu()


class MaskedColumns(MaskedModel):
    """For a model from `behind_gate`. All inputs of one column, such as its categories, share a score."""

    def __init__(self, model: nn.Module, count: int) -> None:
        super().__init__(model, keep=1.0)
        check_column_budget(count, self.budget)
        self.budget = count

    def _find_weights(self) -> dict[str, nn.Parameter]:
        return {GATE: self.model.get_parameter(GATE)}


def check_column_budget(count: int, total: int) -> None:
    if count > total:
        raise SettingError("keep_columns", f"{count:,} columns is more than the {total:,} that the data has")

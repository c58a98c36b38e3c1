"""The full-batch pass of a ReLU perceptron on a CPU, written out so that it is nearly all matrix products."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from shiftsweep.core.engine.chunking import ACTIVATION_BYTES
from shiftsweep.core.engine.row_groups import RowGroup
from shiftsweep.core.models.products import multiply

# A chunk's activations should stay in the cache, and its products still be large enough to run at full speed.
_CHUNK_VALUES = 2**17
_MIN_CHUNK_ROWS = 1024

# A weight and a bias. The weight has a row for each input, which the matrix routine is faster with.
Layer = tuple[Tensor, Tensor]


class Pass(ABC):
    """Called with a weight and a bias for each layer, it gives the outputs for all rows, in their order.

    `forward` and `backward` have the rows in `order`. A call replaces the last one's activations, so each backward
    pass must come before the next call.
    """

    def __init__(self, order: Tensor) -> None:
        self._restoring = None if order.diff().gt(0).all() else order.argsort()

    def __call__(self, parameters: Sequence[Tensor]) -> Tensor:
        outputs: Tensor = _Differentiable.apply(self, *parameters)
        return outputs if self._restoring is None else outputs.index_select(0, self._restoring)

    @abstractmethod
    def forward(self, parameters: Sequence[Tensor]) -> Tensor: ...

    @abstractmethod
    def backward(self, parameters: Sequence[Tensor], output_gradient: Tensor) -> list[Tensor]: ...


class DensePass(Pass):
    def __init__(self, groups: Sequence[RowGroup], widths: Sequence[int], kept_bytes: int = ACTIVATION_BYTES) -> None:
        super().__init__(torch.cat([group.rows for group in groups]))
        self._columns = [group.columns for group in groups]
        size = max(_MIN_CHUNK_ROWS, _CHUNK_VALUES // max(widths))
        # For each chunk: its group, its inputs, and whether its activations are kept for the backward pass.
        self._chunks: list[tuple[int, Tensor, bool]] = []
        for index, group in enumerate(groups):
            for inputs in group.values.tensor_split(-(-len(group.rows) // size)):
                kept_bytes -= len(inputs) * sum(widths[:-1]) * inputs.element_size()
                self._chunks.append((index, inputs, kept_bytes >= 0))
        # They are replaced one by one. Freed together, their memory would go back to the system at every step.
        self._kept: dict[int, list[Tensor]] = {}

    def forward(self, parameters: Sequence[Tensor]) -> Tensor:
        layers, outputs = self._layers_by_group(parameters), []
        for number, (group, inputs, is_kept) in enumerate(self._chunks):
            self._kept.pop(number, None)
            *seen, last = activate(layers[group], inputs)
            outputs.append(last)
            if is_kept:
                self._kept[number] = seen
        return torch.cat(outputs)

    def backward(self, parameters: Sequence[Tensor], output_gradient: Tensor) -> list[Tensor]:
        layers = [] if len(self._kept) == len(self._chunks) else self._layers_by_group(parameters)
        totals: dict[int, Tensor] = {}
        # The first layer's, with a row for each of a group's columns.
        firsts: dict[int, Tensor] = {}
        by_chunk = output_gradient.split_with_sizes([len(inputs) for _, inputs, _ in self._chunks])
        for number, ((group, inputs, _), gradient) in enumerate(zip(self._chunks, by_chunk, strict=True)):
            seen = self._kept.get(number) or activate(layers[group], inputs)[:-1]
            for depth in range(len(seen) - 1, 0, -1):
                _add(totals, 2 * depth, multiply(gradient.T, seen[depth]))
                _add(totals, 2 * depth + 1, gradient.sum(dim=0))
                # With one output this is an outer product, which the matrix routine is slow at.
                product = torch.mul if gradient.shape[1] == 1 else multiply
                gradient = _relu_backward(product(gradient, parameters[2 * depth]), seen[depth])
            _add(firsts, group, multiply(inputs.T, gradient))
            _add(totals, 1, gradient.sum(dim=0))
        if self._is_whole(parameters[0]):
            totals[0] = firsts[0].T
        else:
            totals[0] = torch.zeros_like(parameters[0])
            for group, first in firsts.items():
                totals[0].index_add_(1, self._columns[group], first.T)
        return [totals[index] for index in range(len(parameters))]

    def _layers_by_group(self, parameters: Sequence[Tensor]) -> list[list[Layer]]:
        if self._is_whole(parameters[0]):
            return [as_layers(parameters)]
        (first, bias), *later = as_layers(parameters)
        return [[(first.index_select(0, columns), bias), *later] for columns in self._columns]

    def _is_whole(self, first: Tensor) -> bool:
        return len(self._columns) == 1 and self._columns[0].shape[0] == first.shape[1]


def as_layers(parameters: Sequence[Tensor]) -> list[Layer]:
    return [(weight.T.contiguous(), bias) for weight, bias in zip(parameters[::2], parameters[1::2], strict=True)]


def activate(layers: Sequence[Layer], inputs: Tensor) -> list[Tensor]:
    """What each layer sees, and then the outputs."""
    seen = [inputs]
    for weight, bias in layers:
        seen.append(multiply(seen[-1], weight, bias, relu=len(seen) < len(layers)))
    return seen


def _add(totals: dict[int, Tensor], key: int, term: Tensor) -> None:
    totals[key] = totals[key].add_(term) if key in totals else term


def _relu_backward(gradient: Tensor, activations: Tensor) -> Tensor:
    """In place, and in one pass."""
    torch.ops.aten.threshold_backward.grad_input(gradient, activations, 0, grad_input=gradient)
    return gradient


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Pass, *parameters: Tensor) -> Tensor:
        ctx.run = run
        ctx.save_for_backward(*parameters)
        return run.forward(parameters)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.run.backward(ctx.saved_tensors, gradient)

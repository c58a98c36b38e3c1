"""The pass of a ReLU perceptron under a frozen mask, with arithmetic on the kept weights alone.

Activations are stored with a row for each unit. A unit is then a weighted sum of a few rows, which
is what `embedding_bag` is tuned for, and a weight's gradient is the dot product of two rows. Every
layer ends with a row of ones, which makes a bias one more weight.
"""

import platform
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from shiftsweep.core.chunking import ACTIVATION_BYTES
from shiftsweep.core.perceptron import Pass, relu_backward
from shiftsweep.core.row_groups import RowGroup

# A kept weight costs about four dense ones here.
_MAX_DENSITY = 0.25
_CHUNK_ROWS = 256


def is_worth_it(wires: Sequence[Tensor], dtype: torch.dtype) -> bool:
    """`wires` is the mask of each layer. torch has the tuned kernel for x86 and float32 alone."""
    density = sum(int(wire.count_nonzero()) for wire in wires) / max(1, sum(wire.numel() for wire in wires))
    return density <= _MAX_DENSITY and dtype == torch.float32 and platform.machine() in ("x86_64", "AMD64")


class _Layer:
    """The matrix [[W, b], [0, 1]] over the inputs `columns`, by compressed rows and by compressed columns."""

    def __init__(self, wire: Tensor, columns: Tensor | None = None) -> None:
        units, inputs = wire.shape
        # Each entry's place in the flat vector (W, b, 1), or −1.
        places = torch.arange(wire.numel()).view_as(wire).where(wire, -1)
        places = torch.nn.functional.pad(places if columns is None else places[:, columns], (0, 1, 0, 1), value=-1)
        places[:, -1] = units * inputs + torch.arange(units + 1)
        self.places, self._columns, self._starts = _compress(places)
        self._places_back, self._columns_back, self._starts_back = _compress(places.T)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # That compressed tensors are in beta.
            zeros = torch.zeros(len(self.places), dtype=torch.float32)
            self.gradient = torch.sparse_csr_tensor(self._starts, self._columns, zeros, places.shape)

    def load(self, flat: Tensor) -> None:
        self._values, self._values_back = flat[self.places], flat[self._places_back]
        self.gradient.values().zero_()

    def forward(self, seen: Tensor) -> Tensor:
        return torch.embedding_bag(seen, self._columns, self._starts, False, 0, False, self._values, True)[0]

    def backward(self, gradient: Tensor) -> Tensor:
        back = self._columns_back, self._starts_back
        return torch.embedding_bag(gradient, *back, False, 0, False, self._values_back, True)[0]


class SparsePass(Pass):
    def __init__(self, groups: Sequence[RowGroup], wires: Sequence[Tensor], kept_bytes: int = ACTIVATION_BYTES) -> None:
        super().__init__(torch.cat([group.rows for group in groups]))
        later = [_Layer(wire) for wire in wires[1:]]
        firsts = [_Layer(wires[0], group.columns) for group in groups]
        self._by_depth = [firsts, *([layer] for layer in later)]
        self._chunks = [
            ([first, *later], _by_unit(rows))
            for first, group in zip(firsts, groups, strict=True)
            for rows in group.values.split(_CHUNK_ROWS)
        ]
        chunk_bytes = 4 * _CHUNK_ROWS * sum(len(wire) + 1 for wire in wires)
        self._kept: list[list[Tensor]] = [[] for _ in range(min(len(self._chunks), kept_bytes // chunk_bytes))]

    def forward(self, parameters: Sequence[Tensor]) -> Tensor:
        for layers, flat in zip(self._by_depth, _flatten(parameters), strict=True):
            for layer in layers:
                layer.load(flat)
        outputs = []
        for index, (layers, inputs) in enumerate(self._chunks):
            seen = _activate(inputs, layers)
            outputs.append(layers[-1].forward(seen[-1]))
            if index < len(self._kept):
                self._kept[index] = seen
        return torch.cat(outputs, dim=1)[:-1].T

    def backward(self, parameters: Sequence[Tensor], output_gradient: Tensor) -> list[Tensor]:
        padded = torch.nn.functional.pad(output_gradient.T, (0, 0, 0, 1))
        by_chunk = padded.split([inputs.shape[1] for _, inputs in self._chunks], dim=1)
        for index, ((layers, inputs), gradient) in enumerate(zip(self._chunks, by_chunk, strict=True)):
            seen = self._kept[index] if index < len(self._kept) else _activate(inputs, layers)
            gradient = gradient.contiguous()
            for depth, layer in reversed(list(enumerate(layers))):
                torch.sparse.sampled_addmm(layer.gradient, gradient, seen[depth].T, out=layer.gradient)
                if depth:
                    gradient = relu_backward(layer.backward(gradient), seen[depth])
        totals = []
        for layers, weight, bias in zip(self._by_depth, parameters[::2], parameters[1::2], strict=True):
            flat = weight.new_zeros(weight.numel() + len(bias) + 1)
            for layer in layers:
                flat.index_add_(0, layer.places, layer.gradient.values())
            totals += [flat[: weight.numel()].view_as(weight), flat[weight.numel() : -1]]
        return totals


class SparsePredictor:
    """The forward pass alone, for rows that are seen once."""

    def __init__(self, wires: Sequence[Tensor], parameters: Sequence[Tensor]) -> None:
        self._layers = [_Layer(wire) for wire in wires]
        for layer, flat in zip(self._layers, _flatten(parameters), strict=True):
            layer.load(flat)

    def __call__(self, inputs: Tensor) -> Tensor:
        chunks = (_activate(_by_unit(rows), self._layers)[-1] for rows in inputs.flatten(1).split(_CHUNK_ROWS))
        return torch.cat([self._layers[-1].forward(seen) for seen in chunks], dim=1)[:-1].T


def _compress(places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    is_kept = places >= 0
    starts = torch.nn.functional.pad(is_kept.sum(dim=1).cumsum(dim=0), (1, 0))
    return places[is_kept], is_kept.nonzero()[:, 1].contiguous(), starts


def _flatten(parameters: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(parameters[::2], parameters[1::2], strict=True)
    return [torch.cat([weight.flatten(), bias, bias.new_ones(1)]) for weight, bias in pairs]


def _by_unit(rows: Tensor) -> Tensor:
    stacked = rows.new_empty(rows.shape[1] + 1, len(rows))
    stacked[:-1], stacked[-1] = rows.T, 1
    return stacked


def _activate(inputs: Tensor, layers: list[_Layer]) -> list[Tensor]:
    seen = [inputs]
    for layer in layers[:-1]:
        seen.append(layer.forward(seen[-1]).relu_())
    return seen

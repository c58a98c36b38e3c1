"""The pass of a ReLU perceptron under a frozen mask, with arithmetic on the kept weights alone."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from shiftsweep.core.engine.perceptron import Pass
from shiftsweep.core.engine.row_groups import RowGroup

# A kept weight costs up to three dense ones here.
_MAX_DENSITY = 0.33
# Rows times dense weights. Less is done before the kernels could be loaded.
_MIN_WORK = 1e7


def is_worth_it(wires: Sequence[Tensor], rows: int, dtype: torch.dtype) -> bool:
    """`wires` is the mask of each layer. The kernels use one thread, where a dense product uses all."""
    kept, dense = sum(int(wire.count_nonzero()) for wire in wires), sum(wire.numel() for wire in wires)
    is_cheaper = kept * torch.get_num_threads() <= _MAX_DENSITY * dense and rows * dense >= _MIN_WORK
    return is_cheaper and dtype == torch.float32 and _kernels() is not None


@cache
def _kernels() -> Any:
    try:
        return import_module("shiftsweep.core.engine.sparse_kernels")
    except ImportError:  # The core also runs where there is nothing but torch.
        return None


class _Edges:
    """The weights that arrive at each node, or that leave it. `places` are theirs among all parameters."""

    def __init__(self, owners: Tensor, others: Tensor, places: Tensor, nodes: int) -> None:
        order = owners.argsort(stable=True)
        starts = torch.nn.functional.pad(torch.bincount(owners, minlength=nodes).cumsum(dim=0), (1, 0))
        # Unsigned, or numba would check each index for a negative one.
        self._starts, self._others = starts.numpy().astype("uint32"), others[order].numpy().astype("uint32")
        self.places = places[order]

    def weighted(self, flat: Tensor) -> tuple[Any, Any, Any]:
        return self._starts, self._others, flat.take(self.places).numpy()


class _Graph:
    """The network over the input `columns`, numbered as `sparse_kernels` describes."""

    def __init__(self, wires: Sequence[Tensor], columns: Tensor) -> None:
        edges, place, one = [], 0, len(columns)
        first_source, first_target = 0, one + 1
        for depth, wire in enumerate(wires):
            (count, inputs), every = wire.shape, torch.arange(len(wire))
            units, sources = (wire if depth else wire[:, columns]).nonzero().T
            positions = place + units * inputs + (sources if depth else columns[sources])
            edges.append((first_source + sources, first_target + units, positions))
            edges.append((torch.full_like(every, one), first_target + every, place + wire.numel() + every))
            place, first_source, first_target = place + wire.numel() + count, first_target, first_target + count
        sources, targets, places = (torch.cat(parts) for parts in zip(*edges, strict=True))
        self._incoming = _Edges(targets, sources, places, first_target)
        self._outgoing = _Edges(sources, targets, places, first_target)
        self._values, self._node_gradients = torch.ones(2, first_target, _kernels().LANES, dtype=torch.float32).numpy()
        self._outputs = len(wires[-1])

    def forward(self, flat: Tensor, tiles: Tensor, rows: int) -> Tensor:
        outputs = tiles.new_empty(len(tiles), self._outputs, tiles.shape[2])
        _kernels().forward(tiles.numpy(), self._incoming.weighted(flat), self._values, outputs.numpy())
        return outputs.mT.flatten(0, 1)[:rows]

    def add_gradient(self, total: Tensor, flat: Tensor, tiles: Tensor, output_gradient: Tensor) -> None:
        edge_gradients = total.new_zeros(len(self._outgoing.places))
        weights = self._incoming.weighted(flat), self._outgoing.weighted(flat)
        given = _tiled(output_gradient).numpy()
        _kernels().backward(tiles.numpy(), *weights, self._values, self._node_gradients, given, edge_gradients.numpy())
        total.index_add_(0, self._outgoing.places, edge_gradients)


class SparsePass(Pass):
    def __init__(self, groups: Sequence[RowGroup], wires: Sequence[Tensor]) -> None:
        super().__init__(torch.cat([group.rows for group in groups]))
        self._groups = [(_Graph(wires, group.columns), _tiled(group.values), len(group.rows)) for group in groups]

    def forward(self, parameters: Sequence[Tensor]) -> Tensor:
        flat = _flatten(parameters)
        return torch.cat([graph.forward(flat, tiles, rows) for graph, tiles, rows in self._groups])

    def backward(self, parameters: Sequence[Tensor], output_gradient: Tensor) -> list[Tensor]:
        flat = _flatten(parameters)
        total, by_group = torch.zeros_like(flat), output_gradient.split([rows for *_, rows in self._groups])
        for (graph, tiles, _), gradient in zip(self._groups, by_group, strict=True):
            graph.add_gradient(total, flat, tiles, gradient)
        parts = total.split([parameter.numel() for parameter in parameters])
        return [part.view_as(parameter) for part, parameter in zip(parts, parameters, strict=True)]


class SparsePredictor:
    """The forward pass alone, for rows that are seen once."""

    def __init__(self, wires: Sequence[Tensor], parameters: Sequence[Tensor]) -> None:
        self._graph = _Graph(wires, torch.arange(wires[0].shape[1]))
        self._flat = _flatten(parameters)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._graph.forward(self._flat, _tiled(inputs.flatten(1)), len(inputs))


def _flatten(parameters: Sequence[Tensor]) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in parameters])


def _tiled(rows: Tensor) -> Tensor:
    """By tile, column and lane. The last tile is filled up with zeros."""
    lanes, rows = _kernels().LANES, rows.detach()
    whole, rest = divmod(len(rows), lanes)
    tiles = torch.empty(whole + 1 if rest else whole, rows.shape[1], lanes, dtype=torch.float32)
    tiles[:whole] = rows[: whole * lanes].unflatten(0, (whole, lanes)).mT
    tiles[whole:] = torch.nn.functional.pad(rows[whole * lanes :].T, (0, lanes - rest))
    return tiles

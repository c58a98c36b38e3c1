"""A perceptron for tables: embeddings of its columns, and many members that share its weights.

The numbers' embedding is piecewise linear (Gorishniy et al. 2022), and the ensemble is TabM (Gorishniy et al. 2025).
"""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from shiftsweep.core.datasets import Splits
from shiftsweep.core.models.products import multiply
from shiftsweep.core.sparsity.cutting import resize

_MOST_ROWS_FOR_QUANTILES = 50_000
_FEWEST_ROWS_FOR_TURNS = 64


class ColumnEmbedding(nn.Module):
    """Gives each number and each category `size` values.

    The inputs at `numbers` are cut at their `edges`. Each has a code with a 1 for every bin below it, and the share
    that it covers of its own bin. The code's weights start at 0, beside a linear term, so a number acts as a line until
    the data says otherwise. The inputs at `flags` are 0 or 1, and `owners` has a row for each category that they form.
    """

    numbers: Tensor
    edges: Tensor
    flags: Tensor
    owners: Tensor

    def __init__(self, numbers: Tensor, edges: Tensor, flags: Tensor, owners: Tensor, size: int) -> None:
        super().__init__()
        for name, tensor in (("numbers", numbers), ("edges", edges), ("flags", flags), ("owners", owners)):
            self.register_buffer(name, tensor)
        self.slopes = nn.Parameter(torch.empty(len(numbers), size).uniform_(-(size**-0.5), size**-0.5))
        self.bins = nn.Parameter(torch.zeros(len(numbers), edges.shape[1] - 1, size))
        self.levels = nn.Parameter(torch.empty(len(flags), size).uniform_(-(size**-0.5), size**-0.5))
        self.width = size * (len(numbers) + len(owners))

    def forward(self, inputs: Tensor) -> Tensor:
        values, starts, lengths = inputs[:, self.numbers].T[:, :, None], self.edges[:, None, :-1], self.edges.diff()
        # A column with few distinct values has empty bins.
        code = (values - starts).mul_(lengths.reciprocal().where(lengths > 0, 0)[:, None]).clamp_(0, 1).sub_(0.5)
        of_numbers = torch.baddbmm(values * self.slopes[:, None], code, self.bins).transpose(0, 1)
        by_category = (self.owners.T[:, :, None] * self.levels[:, None]).flatten(1)
        return torch.cat([of_numbers.flatten(1), inputs[:, self.flags] @ by_category], dim=1)


class MemberScales(nn.Module):
    """A factor for each member and unit. The learned part is one vector, so no mask or weight decay takes it."""

    start: Tensor

    def __init__(self, members: int, units: int, has_random_signs: bool = False) -> None:
        super().__init__()
        shape = (members, units)
        # On the CPU even in a sketch: for arithmetic on the meta device, torch takes seconds to import its compiler.
        signs = 2 * torch.randint(2, shape, device="cpu") - 1 if has_random_signs else torch.ones(shape)
        self.register_buffer("start", signs.to(torch.get_default_dtype()))
        self.change = nn.Parameter(torch.zeros(members * units))
        # For a mask on units: along which dimension each tensor has them, and how many times.
        self.unit_axes = {"start": (1, 1), "change": (0, members)}

    def forward(self, rows: Tensor, chosen: Tensor | None) -> Tensor:
        """`chosen` is one-hot, with a member for each row. Without it, the result has every member's rows."""
        return rows * (self.factors()[:, None] if chosen is None else chosen @ self.factors())

    def factors(self) -> Tensor:
        return self.start + self.change.view_as(self.start)


class TableNet(nn.Module):
    """In training each row goes to one member at random, so its loss is that of the members on average.

    That costs no more than one network. A prediction is the mean of all members' outputs.
    """

    def __init__(
        self, embedding: ColumnEmbedding | None, inputs: int, outputs: int, width: int, depth: int, members: int
    ) -> None:
        super().__init__()
        self.embedding, self.members = embedding, members
        sizes = [embedding.width if embedding else inputs, *[width] * depth]
        self.hidden = nn.ModuleList(nn.Linear(size, width) for size in sizes[:-1])
        self.scales = nn.ModuleList(MemberScales(members, size, index == 0) for index, size in enumerate(sizes))
        self.output = nn.Linear(sizes[-1], outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        rows, chosen = self.embedding(inputs.flatten(1)) if self.embedding else inputs.flatten(1), None
        if self.training:
            members = torch.arange(self.members, device=rows.device)
            chosen = (torch.randint(self.members, (len(rows), 1), device=rows.device) == members).to(rows.dtype)
        features = self._mean_in_turns(rows) if self._can_take_turns(rows) else self._features(rows, chosen)
        outputs: Tensor = self.output(features)
        return outputs

    def _features(self, rows: Tensor, chosen: Tensor | None) -> Tensor:
        for layer, scales in zip(self.hidden, self.scales, strict=False):
            rows = layer(scales(rows, chosen)).relu()
        scaled: Tensor = self.scales[-1](rows, chosen)
        return scaled if self.training else scaled.mean(dim=0)

    def _can_take_turns(self, rows: Tensor) -> bool:
        if self.training or torch.is_grad_enabled() or torch.compiler.is_compiling() or not rows.is_cpu:
            return False
        is_hooked = any(part._forward_hooks or part._forward_pre_hooks for part in (*self.hidden, *self.scales))
        return len(rows) >= _FEWEST_ROWS_FOR_TURNS and not (is_hooked or torch.is_autocast_enabled("cpu"))

    def _mean_in_turns(self, rows: Tensor) -> Tensor:
        """One member at a time, with its factors in the weights, so that its activations stay in the CPU's cache."""
        *factors, last = (cast(MemberScales, scales).factors() for scales in self.scales)
        total = rows.new_zeros(len(rows), last.shape[1])
        for member in range(self.members):
            seen = rows
            for layer, factor in zip(cast(Sequence[nn.Linear], self.hidden), factors, strict=True):
                seen = multiply(seen, (layer.weight * factor[member]).T, layer.bias, relu=True)
            total.addcmul_(seen, last[member])
        return total.div_(self.members)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "TableNet":
        """Its layers may have lost units. It takes no memory beyond `tensors`, whatever their shapes claim."""
        widths = [len(value) for name, value in tensors.items() if name.startswith("hidden.") and "weight" in name]
        (members, inputs), outputs, embedding = tensors["scales.0.start"].shape, len(tensors["output.weight"]), None
        with torch.device("meta"):
            if "embedding.edges" in tensors:
                numbers, edges, flags, owners = (
                    tensors[f"embedding.{name}"] for name in ("numbers", "edges", "flags", "owners")
                )
                embedding = ColumnEmbedding(numbers, edges, flags, owners, tensors["embedding.slopes"].shape[1])
            network = cls(embedding, inputs, outputs, max([1, *widths]), len(widths), members)
        resize(network, tensors)
        return network


def embedding_for(data: Splits, bins: int, size: int) -> ColumnEmbedding:
    """From the training rows alone."""
    total = sum(len(env) for env in data.train.values())
    every = slice(None, None, -(-total // _MOST_ROWS_FOR_QUANTILES))
    rows = torch.cat([env.inputs[every].flatten(1).cpu() for env in data.train.values()])
    is_flag = ((rows == 0) | (rows == 1)).all(dim=0)
    widths: Sequence[int] = list(data.columns.values()) if data.columns else [1] * rows.shape[1]
    columns = torch.repeat_interleave(torch.tensor(widths))[is_flag]
    edges = torch.cat([rows.new_zeros(0, bins + 1), *(_edges(values, bins)[None] for values in rows.T[~is_flag])])
    owners = (columns.unique()[:, None] == columns).to(rows.dtype)
    return ColumnEmbedding((~is_flag).nonzero()[:, 0], edges, is_flag.nonzero()[:, 0], owners, size)


def _edges(values: Tensor, bins: int) -> Tensor:
    """Quantiles in which a common value counts less. A column of mostly zeros would otherwise get a bin or two."""
    distinct, counts = values.unique(return_counts=True)
    places = torch.arange(bins + 1)
    if len(distinct) > bins + 1:
        mass = counts.double().sqrt().cumsum(dim=0)
        places = torch.searchsorted(mass, torch.linspace(0, 1, bins + 1, dtype=mass.dtype) * mass[-1])
    edges: Tensor = distinct[places.clamp(max=len(distinct) - 1)]
    return edges


def standard_embedding(inputs: int, bins: int, size: int) -> ColumnEmbedding:
    """For where there is no data: every input is taken as a standardised number."""
    with torch.device("cpu"):  # As for the signs of `MemberScales`.
        parts = torch.arange(inputs), torch.linspace(-3, 3, bins + 1).repeat(inputs, 1), torch.arange(0)
    return ColumnEmbedding(*parts, torch.zeros(0, 0), size)

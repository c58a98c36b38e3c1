import math
from collections import OrderedDict
from dataclasses import dataclass

from torch import nn

from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets import Splits
from shiftsweep.core.models.table_net import ColumnEmbedding, TableNet, embedding_for, standard_embedding


@dataclass(frozen=True)
class MLP:
    """`depth` hidden ReLU layers of `width` units, with Xavier weights and zero biases.

    With `embedding` or `members` it is the network for tables. Each number gets a piecewise linear embedding (Gorishniy
    et al. 2022), and the members share all weights but a factor for each unit (TabM, Gorishniy et al. 2025). Each
    training row goes to one member at random, and a prediction is the mean of all.
    """

    width: int = 160
    depth: int = 2
    embedding: int = 0
    bins: int = 48
    members: int = 0

    def __post_init__(self) -> None:
        check_range("width", self.width, 1, 32_768)
        check_range("depth", self.depth, 0, 100)
        check_range("embedding", self.embedding, 0, 256)
        check_range("bins", self.bins, 1, 256)
        check_range("members", self.members, 0, 256)

    def build_from(self, data: Splits, outputs: int) -> nn.Module:
        """Where the training rows are at hand, the bins lie at their quantiles."""
        if not self.embedding:
            return self.build(data.input_shape, outputs)
        return self._table_net(embedding_for(data, self.bins, self.embedding), data.input_shape, outputs)

    def _table_net(self, embedding: ColumnEmbedding | None, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        return TableNet(embedding, math.prod(input_shape), outputs, self.width, self.depth, self.members or 1)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        if self.embedding:
            embedding = standard_embedding(math.prod(input_shape), self.bins, self.embedding)
            return self._table_net(embedding, input_shape, outputs)
        if self.members:
            return self._table_net(None, input_shape, outputs)
        layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
        inputs = math.prod(input_shape)
        for number in range(1, self.depth + 1):
            layers[f"hidden{number}"] = _linear(inputs, self.width)
            layers[f"relu{number}"] = nn.ReLU(inplace=True)
            inputs = self.width
        layers["output"] = _linear(inputs, outputs)
        return nn.Sequential(layers)


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer

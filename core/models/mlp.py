import math
from collections import OrderedDict
from dataclasses import dataclass

from torch import nn

from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets import Splits
from shiftsweep.core.models.table_net import ColumnEmbedding, TableNet, embedding_for, standard_embedding
from shiftsweep.errors import SettingError

TABLE_SETTINGS = ("embedding", "bins", "members")
_BINS = 48


@dataclass(frozen=True)
class MLP:
    """`depth` hidden ReLU layers of `width` units, with Xavier weights and zero biases.

    With `embedding` or `members` it is a `TableNet`.
    """

    width: int = 160
    depth: int = 2
    embedding: int | None = None
    bins: int | None = None
    members: int | None = None

    def __post_init__(self) -> None:
        check_range("width", self.width, 1, 32_768)
        check_range("depth", self.depth, 0, 100)
        for name in TABLE_SETTINGS:
            if (value := getattr(self, name)) is not None:
                check_range(name, value, 1, 256)
        if self.bins and not self.embedding:
            raise SettingError("bins", "needs `embedding`, the number of values that a column becomes, such as 8")

    def build_from(self, data: Splits, outputs: int) -> nn.Module:
        """Where the training rows are at hand, the bins lie at their quantiles."""
        if not self.embedding:
            return self.build(data.input_shape, outputs)
        return self._table_net(embedding_for(data, self.bins or _BINS, self.embedding), data.input_shape, outputs)

    def _table_net(self, embedding: ColumnEmbedding | None, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        return TableNet(embedding, math.prod(input_shape), outputs, self.width, self.depth, self.members or 1)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        if self.embedding:
            embedding = standard_embedding(math.prod(input_shape), self.bins or _BINS, self.embedding)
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

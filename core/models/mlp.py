import math
from collections import OrderedDict
from dataclasses import dataclass

from torch import nn

from shiftsweep.core.checks import check_range


@dataclass(frozen=True)
class MLP:
    """`depth` hidden ReLU layers of `width` units, with Xavier weights and zero biases."""

    width: int = 160
    depth: int = 2

    def __post_init__(self) -> None:
        check_range("width", self.width, 1, 32_768)
        check_range("depth", self.depth, 0, 100)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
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

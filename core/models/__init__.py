"""Models: each is a frozen dataclass of settings that builds a module for the data's shape.
It may import datasets.
"""

from typing import Protocol

from torch import nn

from shiftsweep.core.models.conv_net import ConvNet
from shiftsweep.core.models.mlp import MLP
from shiftsweep.core.models.pretrained import Pretrained
from shiftsweep.core.models.resnet import ResNet
from shiftsweep.core.models.shallow_conv import ShallowConv


class Model(Protocol):
    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module: ...


MODELS: dict[str, type[Model]] = {
    "mlp": MLP,
    "conv_net": ConvNet,
    "resnet": ResNet,
    "shallow_conv": ShallowConv,
    "pretrained": Pretrained,
}

__all__ = ["MLP", "MODELS", "Model"]

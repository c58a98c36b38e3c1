from collections import OrderedDict
from dataclasses import dataclass

from torch import nn

from shiftsweep.core.checks import check_range
from shiftsweep.errors import InputError


@dataclass(frozen=True)
class ConvNet:
    """`depth` 3×3 convolutions of stride 2 with ReLU, the first with `width` channels and each next with twice
    as many, then the mean over the image. It has no BatchNorm, so small batches are safe.
    """

    width: int = 16
    depth: int = 3

    def __post_init__(self) -> None:
        check_range("width", self.width, 1, 4096)
        check_range("depth", self.depth, 1, 8)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        if len(input_shape) != 3:
            raise InputError(f"conv_net takes images, and the rows have shape {input_shape}; use mlp")
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        channels = input_shape[0]
        for index in range(self.depth):
            layers[f"conv{index + 1}"] = layer = nn.Conv2d(channels, self.width * 2**index, 3, stride=2, padding=1)
            layers[f"relu{index + 1}"] = nn.ReLU(inplace=True)
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            channels = layer.out_channels
        layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "output": nn.Linear(channels, outputs)}
        return nn.Sequential(layers)

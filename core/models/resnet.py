from collections import OrderedDict
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftsweep.core.checks import check_range
from shiftsweep.core.sparsity.masking import UnmaskedLinear
from shiftsweep.core.sparsity.units import VECTOR_CHANNELS
from shiftsweep.errors import InputError


@dataclass(frozen=True)
class ResNet:
    """ResNet-18 for small images: a 3×3 stem of stride 1, the max-pool, and stages of 1, 2, 4 and 8 times `width`.

    Only its convolutions can be masked.
    """

    width: int = 64

    def __post_init__(self) -> None:
        check_range("width", self.width, 1, 512)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        if len(input_shape) != 3:
            raise InputError(f"resnet takes images, and the rows have shape {input_shape}; use mlp")
        channels = self.width
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            layout=_ChannelsLast(),
            stem=nn.Conv2d(input_shape[0], channels, 3, padding=1, bias=False),
            norm=nn.BatchNorm2d(channels),
            # The two commute, and in this order the ReLU has a quarter of the pixels.
            pool=nn.MaxPool2d(3, stride=2, padding=1),
            relu=nn.ReLU(),
        )
        for stage in range(4):
            layers[f"layer{stage + 1}"] = _stage(channels, self.width * 2**stage)
            channels = self.width * 2**stage
        layers |= {"mean": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": UnmaskedLinear(channels, outputs)}
        model = nn.Sequential(layers)
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        return model


def _stage(inputs: int, channels: int) -> nn.Module:
    from torchvision.models.resnet import BasicBlock, conv1x1  # Slow to import.

    if inputs == channels:
        return nn.Sequential(BasicBlock(channels, channels), BasicBlock(channels, channels))
    halving = _NarrowBypass(inputs, channels) if inputs < VECTOR_CHANNELS else conv1x1(inputs, channels, stride=2)
    bypass = nn.Sequential(halving, nn.BatchNorm2d(channels))
    return nn.Sequential(BasicBlock(inputs, channels, stride=2, downsample=bypass), BasicBlock(channels, channels))


class _NarrowBypass(nn.Conv2d):
    """It has no stride, which would be unsafe below `VECTOR_CHANNELS`."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__(inputs, channels, 1, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images[:, :, ::2, ::2])


class _ChannelsLast(nn.Module):
    """Convolutions and pooling are faster on this layout, and keep it."""

    def forward(self, images: Tensor) -> Tensor:
        return images.contiguous(memory_format=torch.channels_last)

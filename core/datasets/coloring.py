"""Colour as the cue, on grey images of shape (rows, height, width)."""

import torch
from torch import Tensor

from shiftsweep.core.datasets.shortcut import Cue

# Each is at full strength in one channel at least, so the brightest channel is the grey image.
_PALETTE = (
    (1, 0, 0),
    (0, 1, 0),
    (0, 0, 1),
    (1, 1, 0),
    (1, 0, 1),
    (0, 1, 1),
    (1, 1, 1),
    (1, 0.5, 0),
    (0.5, 0, 1),
    (0, 1, 0.5),
)


def _into_one_channel(images: Tensor, colors: Tensor) -> Tensor:
    return images[:, None] * torch.stack([colors == 0, colors == 1], dim=1)[:, :, None, None]


def _into_both_channels(inputs: Tensor) -> Tensor:
    # Both channels stay, so the Oracle has the same shape and initial weights as the other methods.
    return inputs.sum(dim=1, keepdim=True).expand_as(inputs).contiguous()


def _with_no_blue(inputs: Tensor) -> Tensor:
    return torch.cat([inputs, torch.zeros_like(inputs[:, :1])], dim=1)


def _tint(images: Tensor, colors: Tensor) -> Tensor:
    return images[:, None] * images.new_tensor(_PALETTE)[colors, :, None, None]


def _brightest_channel(inputs: Tensor) -> Tensor:
    return inputs.amax(dim=1, keepdim=True).expand_as(inputs).contiguous()


RED_OR_GREEN = Cue(2, _into_one_channel, _into_both_channels, _with_no_blue)


def color_for_each(classes: int) -> Cue:
    return Cue(classes, _tint, _brightest_channel)

"""DomainBed's augmentation of a whole batch at once, with a draw for each image.

torchvision takes one draw for each call, and a GPU would spend far longer launching those calls than training.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

CROP_AREAS, JITTER, GREY_SHARE = (0.7, 1.0), 0.3, 0.1
_CROP_RATIOS, _CROP_ATTEMPTS = (3 / 4, 4 / 3), 10


@dataclass(frozen=True)
class Changes:
    """`boxes` are top, left, height and width. `jitters` are brightness, contrast, saturation and hue.

    The batch shares the `order` of those four.
    """

    boxes: Tensor
    is_flipped: Tensor
    jitters: Tensor
    order: list[int]
    is_grey: Tensor

    def apply(self, images: Tensor) -> Tensor:
        """To RGB values from 0 to 1."""
        images = _resized_crops(images, self.boxes, self.is_flipped)
        for index in self.order:
            images = _JITTERS[index](images, _per_image(self.jitters[:, index]))
        return torch.where(_per_image(self.is_grey), _grey(images), images)


def flip_some(images: Tensor) -> Tensor:
    return torch.where(_per_image(_uniform(images) < 0.5), images.flip(-1), images)


def draw_changes(images: Tensor) -> Changes:
    jitters = _uniform(images, 4, low=-JITTER, high=JITTER)
    jitters[:, :3] += 1
    order = torch.randperm(4).tolist()
    return Changes(_draw_boxes(images), _uniform(images) < 0.5, jitters, order, _uniform(images) < GREY_SHARE)


def _draw_boxes(images: Tensor) -> Tensor:
    """The first attempt that fits, or else the largest central box of an allowed shape."""
    full_height, full_width = images.shape[2:]
    area = full_height * full_width * _uniform(images, _CROP_ATTEMPTS, low=CROP_AREAS[0], high=CROP_AREAS[1])
    ratio = _uniform(images, _CROP_ATTEMPTS, low=math.log(_CROP_RATIOS[0]), high=math.log(_CROP_RATIOS[1])).exp()
    heights, widths = (area / ratio).sqrt().round(), (area * ratio).sqrt().round()
    fits = (heights > 0) & (heights <= full_height) & (widths > 0) & (widths <= full_width)
    has_fit, first = fits.max(dim=1, keepdim=True)

    def span(sizes: Tensor, full: int, central: float) -> tuple[Tensor, Tensor]:
        size = sizes.gather(1, first).where(has_fit, min(full, round(central)))
        return (_uniform(images, 1) * (full - size + 1)).where(has_fit, (full - size) / 2).floor(), size

    top, height = span(heights, full_height, full_width / _CROP_RATIOS[0])
    left, width = span(widths, full_width, full_height * _CROP_RATIOS[1])
    return torch.cat([top, left, height, width], dim=1)


def _resized_crops(images: Tensor, boxes: Tensor, is_flipped: Tensor) -> Tensor:
    def positions(start: Tensor, size: Tensor, full: int) -> Tensor:
        centres = (torch.arange(full, device=images.device) + 0.5) * size / full
        return 2 * (start + centres.clamp(min=0.5).minimum(size - 0.5)) / full - 1

    top, left, height, width = boxes.split(1, dim=1)
    down, across = positions(top, height, images.shape[2]), positions(left, width, images.shape[3])
    across = across.flip(1).where(is_flipped[:, None], across)
    grid = torch.stack(torch.broadcast_tensors(across[:, None, :], down[:, :, None]), dim=-1)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def _brightness(images: Tensor, factor: Tensor) -> Tensor:
    return (images * factor).clamp(0, 1)


def _contrast(images: Tensor, factor: Tensor) -> Tensor:
    return _grey(images).mean(dim=(2, 3), keepdim=True).lerp(images, factor).clamp(0, 1)


def _saturation(images: Tensor, factor: Tensor) -> Tensor:
    return _grey(images).lerp(images, factor).clamp(0, 1)


def _hue(images: Tensor, turn: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    from_green_or_blue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, from_green_or_blue) / chroma.clamp(min=1e-12) + 6 * turn
    sector = torch.cat([sixths + 5, sixths + 3, sixths + 1], dim=1) % 6
    return value - chroma * sector.minimum(4 - sector).clamp(0, 1)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    grey: Tensor = 0.2989 * red + 0.587 * green + 0.114 * blue
    return grey


def _uniform(images: Tensor, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
    return images.new_empty(len(images), *shape).uniform_(low, high)


def _per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


_JITTERS = (_brightness, _contrast, _saturation, _hue)

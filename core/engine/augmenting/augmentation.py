"""Random changes to the images of a batch, from torchvision's transforms."""

import torch
from torch import Tensor

from shiftsweep.core.engine.augmenting import whole_batch
from shiftsweep.core.seeding import global_stream
from shiftsweep.errors import SettingError


class Augmentation:
    """Each image gets a draw of its own. The draws are a function of the seed and the step."""

    def __init__(self, name: str, sample: Tensor, seed: int) -> None:
        # Importing torchvision takes seconds, which most trials need not pay.
        from torchvision.transforms import v2

        self._name, self._seed = name, seed
        self._transform = v2.RandomHorizontalFlip()
        if name == "domainbed":
            # The colour jitter would clip other values without a word.
            if not sample.is_floating_point() or sample.min() < -1 or sample.max() > 1:
                raise SettingError("augment", "domainbed needs pixel values from -1 to 1; normalise inside the model")
            crop = v2.RandomResizedCrop(tuple(sample.shape[2:]), scale=whole_batch.CROP_AREAS)
            colours = v2.ColorJitter(*[whole_batch.JITTER] * 4), v2.RandomGrayscale(whole_batch.GREY_SHARE)
            self._transform = v2.Compose([_to_unit_range, crop, self._transform, *colours, _to_signed_range])

    def __call__(self, images: Tensor, step: int) -> Tensor:
        with global_stream(self._seed, "augment", step, device=images.device):
            if images.is_cuda and self._name == "flip":
                return whole_batch.flip_some(images)
            if images.is_cuda and images.shape[1] == 3:
                return _to_signed_range(whole_batch.draw_changes(images).apply(_to_unit_range(images)))
            return torch.stack([self._transform(image) for image in images])


def _to_unit_range(image: Tensor) -> Tensor:
    """Our pixels go from -1 to 1, and torchvision's from 0 to 1."""
    return (image + 1) / 2


def _to_signed_range(image: Tensor) -> Tensor:
    return 2 * image - 1

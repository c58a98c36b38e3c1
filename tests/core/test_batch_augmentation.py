"""A GPU's augmentation of a whole batch, against torchvision's of one image at a time."""

import pytest
import torch
from reference import DEVICES
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from shiftsweep.core.engine.augmenting import Augmentation, whole_batch

JITTERS = functional.adjust_brightness, functional.adjust_contrast, functional.adjust_saturation, functional.adjust_hue


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("seed", "size"), [(0, (16, 16)), (1, (20, 18)), (2, (32, 12))])
def test_the_same_draws_give_the_images_of_torchvision(device, seed, size):
    torch.manual_seed(seed)
    images = torch.rand(40, 3, *size, device=device)
    images[0], images[1] = 0, images[1, :1]
    changes = whole_batch.draw_changes(images)
    for index, (image, found) in enumerate(zip(images, changes.apply(images), strict=True)):
        image = functional.resized_crop(image, *changes.boxes[index].int().tolist(), size)
        image = image.flip(-1) if changes.is_flipped[index] else image
        for jitter in changes.order:
            image = JITTERS[jitter](image, float(changes.jitters[index, jitter]))
        image = functional.rgb_to_grayscale(image, 3) if changes.is_grey[index] else image
        torch.testing.assert_close(found, image, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(32, 32), (64, 20)])
def test_the_boxes_are_distributed_as_those_of_torchvision(size):
    torch.manual_seed(0)
    images, crop = torch.empty(3000, 0, *size), v2.RandomResizedCrop(size, whole_batch.CROP_AREAS)
    drawn = [crop.make_params([torch.empty(3, *size)]) for _ in images]
    expected = torch.tensor([[box[key] for key in ("top", "left", "height", "width")] for box in drawn]).float()
    found = whole_batch.draw_changes(images).boxes
    torch.testing.assert_close(torch.std_mean(found, dim=0), torch.std_mean(expected, dim=0), atol=0.2, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["flip", "domainbed"])
def test_a_batch_is_a_function_of_seed_and_step(device, name):
    images = torch.rand(32, 3, 8, 8, device=device)
    first, again, later = (Augmentation(name, images, 0)(images, step) for step in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, later)

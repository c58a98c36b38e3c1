"""Comparing a fast network with the plain one. It needs only torch."""

import copy

import pytest
import torch
from torch import nn

from shiftsweep.core import make_recipe
from shiftsweep.core.datasets.shortcut import RED_OR_GREEN, Shortcut
from shiftsweep.core.engine.network import Network
from shiftsweep.core.sparsity.masking import maskable_weights

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]


def _coloured_noise():
    random = torch.Generator().manual_seed(0)
    sizes = {"train": 600, "val": 20, "shifted_val": 20, "test": 20}
    digits = {
        name: (torch.rand(rows, 8, 8, generator=random), torch.arange(rows) % 10 < 5) for name, rows in sizes.items()
    }
    return Shortcut(train_size=600, val_size=20, test_size=20)._plant(digits, RED_OR_GREEN, 0, "noise")


DIGITS = _coloured_noise()


def randomise(model):
    """Biases start at zero, which would hide a unit that passes nothing else on."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            nn.init.normal_(parameter, std=0.5)
    return model


def random_masks(model, density):
    return {name: torch.rand_like(weight) < density for name, weight in maskable_weights(model).items()}


def gradients(model):
    return {name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in model.named_parameters()}


def assert_same_as_plain(model, data, masks, train=None):
    """Returns the fast network, so that a test can see which way it took."""
    train, found = train or make_recipe("erm").train, []
    for plain in (True, False):
        copied = copy.deepcopy(model)
        network = Network(copied, data, train, seed=0, plain=plain)
        network.freeze(masks)
        for _ in range(2):  # Buffers are reused.
            copied.zero_grad()
            outputs = network.training_outputs(0, masks)
            (outputs * torch.linspace(-1, 2, outputs.numel()).to(outputs).view_as(outputs)).mean().backward()
        copied.eval()
        with torch.no_grad():
            predictions = network.predictor(masks)(next(iter(data.test.values())).inputs)
        found.append((outputs, gradients(copied), predictions))
    torch.testing.assert_close(found[1], found[0], rtol=1e-4, atol=2e-5)
    return network

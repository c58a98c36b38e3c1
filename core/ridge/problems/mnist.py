import math
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import cast

import torch
from torch import Tensor, nn

from shiftsweep.core.checks import check_positive, check_range
from shiftsweep.core.datasets.mnist import load_mnist
from shiftsweep.core.datasets.splits import Environment, Splits, digest_tensors
from shiftsweep.core.ridge.model_problem import ModelProblem, Rows
from shiftsweep.core.ridge.problem import Problem
from shiftsweep.core.seeding import global_stream, stream
from shiftsweep.core.tasks import Task

_MEAN, _DEVIATION = 0.1307, 0.3081


@dataclass(frozen=True)
class MNISTClassifier:
    """Two hidden tanh layers on MNIST, with weights from N(0, `init_variance`/fan-in).

    Not ReLU: with it, rides stall near zero curvature.
    """

    width: int = 128
    init_variance: float = 0.01
    val_size: int = 5000
    hessian_rows: int = 512
    batch_size: int = 128

    def __post_init__(self) -> None:
        check_range("width", self.width, 1, 8192)
        check_positive("init_variance", self.init_variance)
        check_range("val_size", self.val_size, 1, 30_000)

    def build(self, seed: int, data_dir: Path | None = None) -> Problem:
        (images, digits), (test_images, test_digits) = load_mnist(data_dir)
        order = torch.randperm(len(images), generator=stream(seed, "pools"))
        val, train = order.tensor_split([self.val_size])
        with global_stream(seed, "initial weights"):
            network = self.network()
        problem = MNISTProblem(
            network,
            nn.functional.cross_entropy,
            train=(images[train], digits[train].long()),
            val=(images[val], digits[val].long()),
            test=(test_images, test_digits.long()),
            hessian_rows=self.hessian_rows,
            batch_size=self.batch_size,
        )
        problem.source_digest = digest_tensors(images, digits, test_images, test_digits)
        problem.settings = self
        return problem

    def network(self) -> nn.Module:
        first, second, last = (
            self._layer(784, self.width),
            self._layer(self.width, self.width),
            self._layer(self.width, 10),
        )
        return nn.Sequential(_Standardise(), first, nn.Tanh(), second, nn.Tanh(), last)

    def _layer(self, inputs: int, outputs: int) -> nn.Linear:
        layer = nn.Linear(inputs, outputs)
        nn.init.normal_(layer.weight, std=math.sqrt(self.init_variance / inputs))
        nn.init.zeros_(layer.bias)
        return layer


class MNISTProblem(ModelProblem):
    defaults = MappingProxyType({**ModelProblem.defaults, "step_size": 0.05, "finish_steps": 1300, "finish_lr": 0.1})
    settings: MNISTClassifier

    def restart(self) -> Tensor:
        return self._flatten(self.settings.network()).to(self.initial())

    @torch.no_grad()
    def network(self, theta: Tensor) -> nn.Module:
        """For pixels from −1 to 1, as `predict` reads them. The first layer takes over the standardisation."""
        _, first, *later = cast(nn.Sequential, super().network(theta))
        first = cast(nn.Linear, first)
        first.bias.add_((0.5 - _MEAN) / _DEVIATION * first.weight.sum(dim=1))
        first.weight.div_(2 * _DEVIATION)
        return nn.Sequential(nn.Flatten(), first, *later)

    def splits(self) -> Splits:
        """The rows as `network` takes them."""

        def scaled(rows: Rows) -> dict[str, Environment]:
            return {"mnist": Environment(rows[0][:, None] / 127.5 - 1, rows[1])}

        assert self._test is not None
        train, val, test = map(scaled, (self._train, self._val, self._test))
        return Splits(task=Task("multiclass", 10), train=train, val=val, test=test)


class _Standardise(nn.Module):
    """The images stay bytes until they are used, which keeps them a quarter of the size."""

    def forward(self, images: Tensor) -> Tensor:
        return (images.flatten(1).float() / 255 - _MEAN) / _DEVIATION

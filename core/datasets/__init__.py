"""Data sets: each is a frozen dataclass of settings that builds its splits from a seed.
It may import no other folder.
"""

from pathlib import Path
from typing import Protocol

from shiftsweep.core.datasets.cifar_mnist import CIFARMNIST
from shiftsweep.core.datasets.colored_digits import ColoredDigits
from shiftsweep.core.datasets.colored_mnist import ColoredMNIST, FullColoredMNIST
from shiftsweep.core.datasets.colored_object import ColoredObject
from shiftsweep.core.datasets.linear import Linear
from shiftsweep.core.datasets.splits import Environment, Splits


class Dataset(Protocol):
    def build(self, seed: int, data_dir: Path | None = None) -> Splits: ...


DATASETS: dict[str, type[Dataset]] = {
    "colored_digits": ColoredDigits,
    "colored_mnist": ColoredMNIST,
    "full_colored_mnist": FullColoredMNIST,
    "cifar_mnist": CIFARMNIST,
    "colored_object": ColoredObject,
    "linear": Linear,
}

__all__ = ["DATASETS", "ColoredDigits", "ColoredMNIST", "Dataset", "Environment", "Splits"]

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from shiftsweep.core.datasets.coloring import Coloring, Digits
from shiftsweep.core.datasets.mnist import load_mnist
from shiftsweep.core.datasets.splits import Splits, digest_tensors
from shiftsweep.core.seeding import stream
from shiftsweep.errors import SettingError


@dataclass(frozen=True, kw_only=True)
class ColoredMNIST(Coloring):
    """MNIST at every second pixel (14×14), labelled by digit < 5 and coloured by the label.

    Training and both validation splits are disjoint parts of MNIST's training images.
    """

    train_size: int = 20_000
    val_size: int = 5000
    test_size: int = 10_000

    def build(self, seed: int, data_dir: Path | None = None) -> Splits:
        train, test = load_mnist(data_dir)
        available = len(train[1])
        if self.train_size + 2 * self.val_size > available:
            raise SettingError(
                "train_size",
                f"{self.train_size:,} training rows and two validation splits of val_size "
                f"{self.val_size:,} need more than the {available:,} images that there are",
            )
        if self.test_size > len(test[1]):
            raise SettingError("test_size", f"there are only {len(test[1]):,} test images")
        # Validation comes first, so that it stays the same when train_size changes.
        order = torch.randperm(available, generator=stream(seed, "pools"))
        val, shifted, rest = order.tensor_split([self.val_size, 2 * self.val_size])
        test_order = torch.randperm(len(test[1]), generator=stream(seed, "test rows"))
        digits = {
            "train": _take(train, rest[: self.train_size]),
            "val": _take(train, val),
            "shifted_val": _take(train, shifted),
            "test": _take(test, test_order[: self.test_size]),
        }
        return self._color(digits, seed, digest_tensors(*train, *test))


def _take(source: Digits, rows: Tensor) -> Digits:
    images, classes = source
    return images[:, ::2, ::2][rows].float() / 255, classes[rows].long()

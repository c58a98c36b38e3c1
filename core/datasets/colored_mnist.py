"""MNIST, or other images in its format, with colour as the shortcut."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from shiftsweep.core.datasets.mnist import load_like_mnist, load_mnist
from shiftsweep.core.datasets.paths import find_path, resolve_data_dir
from shiftsweep.core.datasets.shortcut import RED_OR_GREEN, Labelled, Shortcut, color_for_each
from shiftsweep.core.datasets.splits import Splits, digest_tensors
from shiftsweep.core.seeding import stream
from shiftsweep.errors import SettingError


@dataclass(frozen=True, kw_only=True)
class ColoredMNIST(Shortcut):
    """MNIST at every second pixel (14×14), labelled by digit < 5 and coloured by the label (Arjovsky et al. 2019).

    Training and both validation splits are disjoint parts of MNIST's training images. `folder` holds other
    images in MNIST's format, whose label is then the lower half of their classes.
    """

    train_size: int = 20_000
    val_size: int = 5000
    test_size: int = 10_000
    folder: str | None = None

    def build(self, seed: int, data_dir: Path | None = None) -> Splits:
        rows, classes, digest = self._share_out(seed, data_dir)
        halved = {split: (images, digits < classes / 2) for split, (images, digits) in rows.items()}
        return self._plant(halved, RED_OR_GREEN, seed, digest)

    def _share_out(self, seed: int, data_dir: Path | None) -> tuple[dict[str, Labelled], int, str]:
        """Each split's grey images, the number of classes, and a digest of the files."""
        root = resolve_data_dir(data_dir)
        train, test = load_like_mnist(find_path(self.folder, root)) if self.folder else load_mnist(root)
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
        rows = {
            "train": _take(train, rest[: self.train_size]),
            "val": _take(train, val),
            "shifted_val": _take(train, shifted),
            "test": _take(test, test_order[: self.test_size]),
        }
        return rows, len(train[1].unique()) if self.folder else 10, digest_tensors(*train, *test)


@dataclass(frozen=True, kw_only=True)
class FullColoredMNIST(ColoredMNIST):
    """MNIST at 3×14×14. Every digit is a class, with a colour of its own."""

    train_agreement: tuple[float, ...] = (0.999, 0.7)
    label_noise: float = 0.2

    def build(self, seed: int, data_dir: Path | None = None) -> Splits:
        rows, classes, digest = self._share_out(seed, data_dir)
        return self._plant(rows, color_for_each(classes), seed, digest)


def _take(source: Labelled, rows: Tensor) -> Labelled:
    images, classes = source
    return images[:, ::2, ::2][rows].float() / 255, classes[rows].long()

"""CIFAR-10's automobiles and trucks, from torchvision's files or an .npz file, with a digit as the shortcut."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from shiftsweep.core.datasets.mnist import load_mnist
from shiftsweep.core.datasets.npz import load_arrays
from shiftsweep.core.datasets.paths import download, find_path, resolve_data_dir
from shiftsweep.core.datasets.shortcut import Cue, Labelled, Shortcut
from shiftsweep.core.datasets.splits import Splits, digest_tensors
from shiftsweep.core.seeding import stream
from shiftsweep.errors import InputError, SettingError

_AUTOMOBILE, _TRUCK = 1, 9
_BATCHES = "cifar-10-batches-py"
_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_SIDE = 32
# ImageNet's, for each channel.
_MEAN = torch.tensor([0.485, 0.456, 0.406], dtype=torch.float32)[:, None, None]
_DEVIATION = torch.tensor([0.229, 0.224, 0.225], dtype=torch.float32)[:, None, None]


@dataclass(frozen=True, kw_only=True)
class CIFARMNIST(Shortcut):
    """An automobile or a truck, under a handwritten 0 or 1 that is the shortcut. Every split is balanced.

    Validation takes the test photos that the test leaves, and then training photos.

    `photos` has `x_train` and `x_test` as bytes, and `y_train` and `y_test`, in which 1 is an automobile and 9 a truck,
    or the only labels are 0 and 1.
    """

    train_size: int = 10_000
    val_size: int = 500
    test_size: int = 1000
    train_agreement: tuple[float, ...] = (0.999, 0.7)
    label_noise: float = 0.1
    photos: str | None = None

    def build(self, seed: int, data_dir: Path | None = None) -> Splits:
        photos, digits = load_photos(self.photos, data_dir), load_mnist(data_dir)
        (train, train_classes), (test, test_classes) = (_alternating(part, seed) for part in photos)
        if self.test_size > len(test):
            raise SettingError("test_size", f"there are only {len(test):,} test photos")
        if (needed := sum(self._sizes.values())) > len(train) + len(test):
            cause = f"with both validation splits and the test, {needed:,} photos are needed"
            raise SettingError("train_size", f"{cause}, and there are {len(train) + len(test):,}")
        images, classes = torch.cat([test, train]), torch.cat([test_classes, train_classes])
        pools, rows, start = _digit_pools(digits, seed), {}, 0
        for split, size in self._sizes.items():
            random = stream(seed, "rows", split)
            picked = (len(images) - size if split == "train" else start) + torch.randperm(size, generator=random)
            start += size
            both = [pool[torch.randint(len(pool), (size,), generator=random)] for pool in pools[split]]
            rows[split] = (
                torch.cat([images[picked], pad(torch.stack(both, dim=1), (2, 2, 2, 2))], dim=1),
                classes[picked],
            )
        digest = digest_tensors(*(tensor for part in (*photos, *digits) for tensor in part))
        return self._plant(rows, Cue(2, _paint, _blank_digit, _show), seed, digest)


def find_photos(name: str | None, data_dir: Path | None) -> Path | None:
    """The file or the folder that is named, or else what the data folder has."""
    root = resolve_data_dir(data_dir)
    if name:
        return find_path(name, root)
    if (root / _BATCHES / "batches.meta").is_file():
        return root / _BATCHES
    files = sorted(path for path in root.glob("*") if path.match("[cC][iI][fF][aA][rR]*.[nN][pP][zZ]"))
    if len(files) > 1:
        raise InputError(f"{root}: it has both {files[0].name} and {files[1].name}; name one as `data.photos`")
    return files[0] if files else None


def load_photos(name: str | None, data_dir: Path | None) -> tuple[Labelled, Labelled]:
    """The training and the test photos, as bytes of shape (rows, 3, 32, 32). Trucks are class 1."""
    path = find_photos(name, data_dir) or _download(resolve_data_dir(data_dir))
    arrays = _read_batches(path) if path.is_dir() else {k.lower(): v for k, v in load_arrays(path).items()}
    if missing := [key for key in _ARRAYS if key not in arrays]:
        raise InputError(f"{path}: it has no array {missing[0]}; it needs {', '.join(_ARRAYS)}")
    return _vehicles(path, arrays, "train"), _vehicles(path, arrays, "test")


def _vehicles(path: Path, arrays: dict[str, NDArray[Any]], part: str) -> Labelled:
    photos, labels = arrays[f"x_{part}"], arrays[f"y_{part}"].reshape(-1)
    if photos.shape[1:] not in ((32, 32, 3), (3, 32, 32), (3072,)) or photos.dtype != np.uint8:
        found = f"{photos.dtype} of shape {photos.shape}"
        raise InputError(f"{path}: x_{part} is {found}, and must be uint8 of shape (rows, 32, 32, 3)")
    if len(labels) != len(photos) or labels.dtype.kind not in "buif":
        raise InputError(f"{path}: y_{part} must have one number for each of the {len(photos):,} rows of x_{part}")
    pair = (0, 1) if np.isin(labels, (0, 1)).all() else (_AUTOMOBILE, _TRUCK)
    if not np.isin(pair, labels).all():
        raise InputError(f"{path}: y_{part} needs both automobiles and trucks, as 1 and 9 or as 0 and 1")
    kept = np.isin(labels, pair)
    photos = photos[kept].transpose(0, 3, 1, 2) if photos.shape[-1] == 3 else photos[kept].reshape(-1, 3, 32, 32)
    return torch.from_numpy(np.ascontiguousarray(photos)), torch.from_numpy(labels[kept] == pair[1]).long()


def _read_batches(folder: Path) -> dict[str, NDArray[Any]]:
    from torchvision.datasets import CIFAR10  # Slow to import.

    root = folder.absolute().parent if folder.absolute().name == _BATCHES else folder
    if not (root / _BATCHES).is_dir():
        raise InputError(f"{folder}: it has no {_BATCHES}; an .npz file must be named itself")
    try:
        # The batches are pickles. torchvision opens none whose checksum is not the official one.
        parts = {"train": CIFAR10(root, train=True), "test": CIFAR10(root, train=False)}
    except (OSError, RuntimeError) as error:
        raise InputError(f"{root / _BATCHES}: a file is missing, or is not the official one; fetch it again") from error
    arrays = {f"x_{name}": part.data for name, part in parts.items()}
    return arrays | {f"y_{name}": np.array(part.targets) for name, part in parts.items()}


def _download(root: Path) -> Path:
    from torchvision.datasets import CIFAR10

    def fetch(scratch: str) -> list[Path]:
        CIFAR10(scratch, download=True)
        # The file that marks the folder as whole comes last.
        return sorted(Path(scratch, _BATCHES).iterdir(), key=lambda path: path.name == "batches.meta")

    advice = f"Unpack cifar-10-python.tar.gz there, or give `data.photos` an .npz file of {', '.join(_ARRAYS)}."
    download("CIFAR-10", root, root / _BATCHES, fetch, advice)
    return root / _BATCHES


def _alternating(source: Labelled, seed: int) -> Labelled:
    """Shuffled, with the two classes in turn, so that any stretch is balanced."""
    images, classes = source
    order = torch.randperm(len(classes), generator=stream(seed, "photos"))
    each = [order[classes[order] == value] for value in (0, 1)]
    rows = torch.stack([members[: min(map(len, each))] for members in each], dim=1).flatten()
    return images[rows], classes[rows]


def _digit_pools(digits: tuple[Labelled, Labelled], seed: int) -> dict[str, list[Tensor]]:
    """Each split's own zeros and ones. There are too few for every row to have its own."""
    (images, values), test = digits
    order = torch.randperm(len(values), generator=stream(seed, "pools"))
    parts = zip(("val", "shifted_val", "train"), order.tensor_split([len(order) // 10, len(order) // 5]), strict=True)
    sources = {split: (images[rows], values[rows]) for split, rows in parts} | {"test": test}
    return {split: [images[values == 0], images[values == 1]] for split, (images, values) in sources.items()}


def _paint(images: Tensor, digits: Tensor) -> Tensor:
    """Each of `images` has the photo's three channels, then a zero, then a one."""
    chosen = images[torch.arange(len(images)), 3 + digits, None].expand(-1, 3, -1, -1)
    return torch.cat([chosen, images[:, :3]], dim=2).float().div_(255).sub_(_MEAN).div_(_DEVIATION)


def _blank_digit(inputs: Tensor) -> Tensor:
    return torch.cat([torch.ones_like(inputs[:, :, :_SIDE]), inputs[:, :, _SIDE:]], dim=2)


def _show(inputs: Tensor) -> Tensor:
    return inputs * _DEVIATION + _MEAN

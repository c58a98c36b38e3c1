"""CIFAR-10's automobiles and trucks, from torchvision's files or an .npz file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shiftsweep.core.datasets.downloading import download
from shiftsweep.core.datasets.npz import load_arrays
from shiftsweep.core.datasets.paths import find_path, resolve_data_dir
from shiftsweep.core.datasets.shortcut import Labelled
from shiftsweep.errors import InputError

_AUTOMOBILE, _TRUCK = 1, 9
_BATCHES = "cifar-10-batches-py"
_ARRAYS = ("x_train", "y_train", "x_test", "y_test")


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

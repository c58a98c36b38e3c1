"""Finding MNIST in the data folder or downloading it once, and reading other images in its format."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import torch
from torch import Tensor

from shiftsweep.core.datasets.paths import download, resolve_data_dir
from shiftsweep.core.datasets.shortcut import Labelled
from shiftsweep.errors import InputError
from shiftsweep.size_limits import check_expansion

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
MAX_CLASSES = 10
MAX_BYTES = 2**31
# No wider search: Fashion-MNIST's files have the same names.
_FOLDERS = ("MNIST/raw", "MNIST", "mnist/raw", "mnist", "raw", ".")


def load_mnist(data_dir: Path | None) -> tuple[Labelled, Labelled]:
    """The training and the test images, as bytes, with their digits."""
    root = resolve_data_dir(data_dir)
    paths = find_files(root)
    if len(paths) < len(FILES):
        _download(root, missing=[name for name in FILES if name not in paths])
        paths = find_files(root)
    parts = _read([paths[name] for name in FILES], size=(28, 28))
    for (_, labels), path in zip(parts, (paths[FILES[1]], paths[FILES[3]]), strict=True):
        if labels.max() > 9:
            raise InputError(f"{path}: row {int(labels.argmax()) + 1} has label {int(labels.max())}, not 0-9")
    return parts


def load_like_mnist(folder: Path) -> tuple[Labelled, Labelled]:
    """Images of any one size. The files' names may have a prefix, and the classes are numbered anew from 0."""
    paths = [_find_one(folder, name) for name in FILES]
    (images, labels), (test_images, test_labels) = _read(paths)
    classes = labels.unique()
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"{paths[1]}: the number of classes is {len(classes)}, and must be from 2 to {MAX_CLASSES}")
    if len(unknown := torch.isin(test_labels, classes, invert=True).nonzero()):
        row = int(unknown[0])
        raise InputError(f"{paths[3]}: row {row + 1} has label {int(test_labels[row])}, which no training image has")
    return (images, torch.bucketize(labels, classes)), (test_images, torch.bucketize(test_labels, classes))


def find_files(root: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for folder in _FOLDERS:
        for path in sorted((root / folder).glob("*")):
            if _plain_name(path) in FILES and path.is_file():
                found.setdefault(_plain_name(path), path)
    return found


def _plain_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").replace(".idx", "-idx")


def _find_one(folder: Path, name: str) -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder; name the one that holds {FILES[0]} and the other three files")
    endings = (name, name.replace("t10k", "test"))
    paths = sorted(path for place in (folder, folder / "raw") for path in place.glob("[!.]*") if path.is_file())
    found = {_plain_name(path): path for path in reversed(paths) if _plain_name(path).endswith(endings)}
    if len(found) != 1:
        fault = f"both {' and '.join(sorted(found)[:2])}; keep one set in a folder" if found else f"no {name}"
        raise InputError(f"{folder}: it has {fault}")
    return found.popitem()[1]


def _read(paths: list[Path], size: tuple[int, ...] | None = None) -> tuple[Labelled, Labelled]:
    parts = []
    for images_path, labels_path in (paths[:2], paths[2:]):
        images, labels = _read_idx(images_path, 3), _read_idx(labels_path, 1)
        size = size or tuple(images.shape[1:])
        if images.shape[1:] != size:
            found = f"{images.shape[1]}×{images.shape[2]}"
            raise InputError(f"{images_path}: its images are {found}, not {size[0]}×{size[1]}")
        if len(images) != len(labels):
            raise InputError(f"{labels_path}: {len(labels):,} labels for {len(images):,} images in {images_path}")
        parts.append((images, labels))
    return parts[0], parts[1]


def _read_idx(path: Path, dimensions: int) -> Tensor:
    """Read an IDX file, plain or gzipped. Its first bytes say which, since browsers unpack without renaming."""
    try:
        with path.open("rb") as raw:
            is_gzip = raw.read(2) == b"\x1f\x8b"
        with gzip.open(path) if is_gzip else path.open("rb") as file:
            header = file.read(4 + 4 * dimensions)
            if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
                raise InputError(f"{path}: not an IDX file of {dimensions}-dimensional bytes")
            shape = struct.unpack(f">{dimensions}I", header[4:])
            size = math.prod(shape)
            if not 0 < size <= MAX_BYTES:
                raise InputError(f"{path}: its header gives {size:,} bytes; the range is 1 to {MAX_BYTES:,}")
            if is_gzip:
                check_expansion(path, size)
            body = bytearray(file.read(size + 1))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error}); fetch the file again") from error
    if len(body) != size:
        fault = "is cut short" if len(body) < size else "is too long"
        raise InputError(f"{path}: the file {fault} for its shape {shape}; fetch it again")
    return torch.frombuffer(body, dtype=torch.uint8).view(shape)


def _download(root: Path, missing: list[str]) -> None:
    from torchvision.datasets import MNIST  # Slow to import, and needed once.

    def fetch(scratch: str) -> list[Path]:
        folder = Path(MNIST(scratch, download=True).raw_folder)
        return [folder / name for name in missing]

    target = root / "MNIST" / "raw"
    advice = (
        f"Put these files, plain or as .gz, in {target}:\n"
        + "".join(f"  {name}\n" for name in missing)
        + "Or name the folder that has them with --data-dir or SHIFTSWEEP_DATA."
    )
    download("MNIST", root, target, fetch, advice)

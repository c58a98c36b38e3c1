"""Finding MNIST in the data folder, or downloading it once."""

import os
import socket
import tempfile
from pathlib import Path

from shiftsweep.core.datasets.coloring import Digits
from shiftsweep.core.datasets.idx import read_idx
from shiftsweep.errors import InputError

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# No wider search: Fashion-MNIST's files have the same names.
_FOLDERS = ("MNIST/raw", "MNIST", "mnist/raw", "mnist", "raw", ".")
_TIMEOUT_SECONDS = 20


def resolve_data_dir(data_dir: str | Path | None) -> Path:
    chosen = data_dir or os.environ.get("SHIFTSWEEP_DATA") or "~/.cache/shiftsweep"
    return Path(chosen).expanduser().absolute()


def load_mnist(data_dir: Path | None) -> tuple[Digits, Digits]:
    """The training and the test images, as bytes, with their digits."""
    root = resolve_data_dir(data_dir)
    paths = find_files(root)
    if len(paths) < len(FILES):
        _download(root, missing=[name for name in FILES if name not in paths])
        paths = find_files(root)
    return _read(paths[FILES[0]], paths[FILES[1]]), _read(paths[FILES[2]], paths[FILES[3]])


def find_files(root: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for folder in _FOLDERS:
        for path in sorted((root / folder).glob("*")):
            name = path.name.lower().removesuffix(".gz").replace(".idx", "-idx")
            if name in FILES and path.is_file():
                found.setdefault(name, path)
    return found


def _read(images_path: Path, labels_path: Path) -> Digits:
    images, labels = read_idx(images_path, 3), read_idx(labels_path, 1)
    if images.shape[1:] != (28, 28):
        raise InputError(f"{images_path}: its images are {images.shape[1]}×{images.shape[2]}, not 28×28")
    if len(images) != len(labels):
        raise InputError(f"{labels_path}: {len(labels):,} labels for {len(images):,} images in {images_path}")
    if labels.max() > 9:
        raise InputError(f"{labels_path}: row {int(labels.argmax()) + 1} has label {int(labels.max())}, not 0-9")
    return images, labels


def _download(root: Path, missing: list[str]) -> None:
    from torchvision.datasets import MNIST  # Slow to import, and needed once.

    target = root / "MNIST" / "raw"
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)  # torchvision sets none, and would wait for ever.
    try:
        target.mkdir(parents=True, exist_ok=True)
        # A download that is cut off must not leave half a file where it would be found.
        with tempfile.TemporaryDirectory(dir=target) as scratch:
            downloaded = Path(MNIST(scratch, download=True).raw_folder)
            for name in missing:
                (downloaded / name).replace(target / name)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(
            f"MNIST is not in {root}, and the download failed ({cause}).\n"
            f"Put these files, plain or as .gz, in {target}:\n"
            + "".join(f"  {name}\n" for name in missing)
            + "Or name the folder that has them with --data-dir or SHIFTSWEEP_DATA."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)

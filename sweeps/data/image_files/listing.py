"""The image files under a folder."""

import os
from pathlib import Path

from shiftsweep.errors import InputError

MAX_IMAGES = 5_000_000

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_MAX_DEPTH = 16


def list_images(root: Path) -> tuple[list[str], list[str]]:
    """The images under `root`, and the other files, by their paths from it. As text, a million of them stay small."""
    images: list[str] = []
    others: list[str] = []
    for folder, folders, names in os.walk(root, followlinks=True):
        parts = Path(folder).relative_to(root).parts
        if len(parts) > _MAX_DEPTH or len(images) > MAX_IMAGES:
            raise InputError(f"{root}: it may hold {MAX_IMAGES:,} images, at most {_MAX_DEPTH} folders deep")
        folders[:] = sorted(filter(_is_meant, folders))
        for name in sorted(filter(_is_meant, names)):
            is_image = name.lower().endswith(_SUFFIXES) and os.path.isfile(f"{folder}/{name}")  # noqa: PTH113
            (images if is_image else others).append("/".join([*parts, name]))
    if not images:
        raise InputError(f"{root}: not a folder with images ({', '.join(_SUFFIXES)}); to read tables, name the files")
    return images, others


def state_of(root: Path, names: list[str]) -> int:
    """It changes when any of the files does."""
    state = hash(str(root.resolve()))
    for name in names:
        status = os.stat(f"{root}/{name}")  # noqa: PTH116
        state = hash((state, name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return state


def _is_meant(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER

"""Finding the data folder, and a file that a spec names."""

import os
from pathlib import Path

from shiftsweep.errors import InputError


def resolve_data_dir(data_dir: str | Path | None) -> Path:
    chosen = data_dir or os.environ.get("SHIFTSWEEP_DATA") or "~/.cache/shiftsweep"
    return Path(chosen).expanduser().absolute()


def cache_dir() -> Path:
    """For backbones, their features, and whatever else can be made again."""
    return Path(os.environ.get("SHIFTSWEEP_CACHE") or "~/.cache/shiftsweep").expanduser().absolute()


def find_path(name: str, data_dir: Path | None) -> Path:
    """A relative path starts from the working folder, or else from the data folder."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    for candidate in (path, *([data_dir / path] if data_dir else [])):
        if os.path.exists(candidate):  # noqa: PTH110
            return candidate
    raise InputError(f"{name}: no such file, here or in the data folder")

"""The data folder: where it is, finding a file that a spec names, and downloading into it."""

import os
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

from shiftsweep.errors import InputError

_TIMEOUT_SECONDS = 20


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


def download(title: str, root: Path, target: Path, fetch: Callable[[str], list[Path]], advice: str) -> None:
    """Let torchvision download a data set, without a wait for ever or half a file.

    `fetch` is given a scratch folder, and returns those of the files in it that belong in `target`.
    """
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)  # torchvision sets none.
    try:
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target) as scratch:
            for path in fetch(scratch):
                path.replace(target / path.name)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"{title} is not in {root}, and the download failed ({cause}).\n{advice}") from error
    finally:
        socket.setdefaulttimeout(timeout)

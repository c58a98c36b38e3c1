"""Letting torchvision download a data set, without a wait for ever or half a file."""

import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

from shiftsweep.errors import InputError

_TIMEOUT_SECONDS = 20


def download(title: str, root: Path, target: Path, fetch: Callable[[str], list[Path]], advice: str) -> None:
    """`fetch` is given a scratch folder, and returns those of the files in it that belong in `target`."""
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

"""Which code a run folder may have imported. Someone else may have made it, and nothing in it can prove otherwise.

So the proof is kept apart, in the user's own state folder: a mark for each `module:object` that they have run, under
the folder that it came from.
"""

import hashlib
import os
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from shiftsweep.errors import InputError
from shiftsweep.results.store.places import PathOrUri

ADVICE = "if you trust that, give --trust-code"


@dataclass(frozen=True)
class Importer:
    """`folders` are where its modules are looked for. `run_folder` is None for a spec that is in none."""

    folders: Sequence[Path]
    run_folder: PathOrUri | None
    is_trusted: bool
    named_by_user: Container[str] = ()


_importer: ContextVar[Importer | None] = ContextVar("importer", default=None)


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "shiftsweep"


@contextmanager
def checking_imports(importer: Importer) -> Iterator[None]:
    token = _importer.set(importer)
    try:
        yield
    finally:
        _importer.reset(token)


def check_import(name: str) -> None:
    """Refuses what a run folder names and the user has never run. Remembers what the user runs."""
    if (importer := _importer.get()) is None:  # A worker, whose driver has checked.
        return
    if importer.run_folder and name in importer.named_by_user:
        importer = Importer(importable(importer.folders, importer.run_folder), importer.run_folder, is_trusted=True)
    package = name.partition(":")[0].partition(".")[0]
    holding = [folder for folder in importer.folders if PathFinder.find_spec(package, [str(folder)])]
    origins = holding[:1] or importer.folders
    if importer.run_folder is None or importer.is_trusted:
        # Not for a run folder's own files, as another run may later be copied to the same place.
        lasting = [folder for folder in importer.folders if not is_inside(folder, importer.run_folder)]
        with suppress(OSError):  # Without a home to write to, the user is asked each time.
            for folder in lasting:
                _marks(folder).mkdir(parents=True, exist_ok=True)
                if folder in origins:
                    (_marks(folder) / _digest(name)).touch()
    elif not any(os.path.exists(_marks(folder) / _digest(name)) for folder in origins):  # noqa: PTH110
        place = f" in {holding[0]}" if holding else ""
        raise InputError(f"{importer.run_folder}: it needs the code of {name!r}{place}; {ADVICE}")


def importable(folders: Sequence[Path], run_folder: PathOrUri) -> list[Path]:
    """A folder on the path is never harmless: libraries try to import modules that are not installed."""
    if (importer := _importer.get()) and importer.is_trusted:
        return list(folders)
    return [
        folder
        for folder in folders
        if (folder == Path.cwd() and not is_inside(folder, run_folder)) or os.path.isdir(_marks(folder))  # noqa: PTH112
    ]


def is_inside(folder: Path, run_folder: PathOrUri | None) -> bool:
    return isinstance(run_folder, Path) and folder.resolve().is_relative_to(run_folder.resolve())


def _marks(folder: Path) -> Path:
    return state_folder() / "trusted" / _digest(str(folder.resolve()))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]

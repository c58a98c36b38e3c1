"""Finding a user's files, and naming the environment that each one is."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from shiftsweep.core.datasets.paths import find_path
from shiftsweep.errors import InputError
from shiftsweep.sweeps.data.reading.text import key_of, tidy

WHOLE = "all rows"


def find_files(names: Sequence[str], data_dir: Path | None) -> list[Path]:
    paths = [find_path(name, data_dir) for name in names]
    seen: set[Path] = set()
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path}: not a plain file" + ("; name the tables in it" if path.is_dir() else ""))
        if path.resolve() in seen:
            raise InputError(f"{path}: it is given twice")
        seen.add(path.resolve())
    return paths


def signature(path: Path) -> tuple[str, int, int, int]:
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def environment_names(files: Sequence[str]) -> list[str]:
    """The shortest names that tell the files apart: `processed.va.data` among its like is `va`."""
    if len(files) == 1:
        return [WHOLE]
    paths = [Path(name) for name in files]
    parts = [Path(path.name.removesuffix(".gz")).stem.split(".") for path in paths]
    while all(len(part) > 1 and part[0] == parts[0][0] for part in parts):
        parts = [part[1:] for part in parts]
    for names in ([".".join(part) for part in parts], [p.name for p in paths], [p.parent.name for p in paths], files):
        if all(map(tidy, names)) and len(set(map(key_of, names))) == len(names):
            return [tidy(name) for name in names]
    return [f"file {number}" for number in range(1, len(files) + 1)]


def match_environment(given: str, names: Sequence[str], are_files: bool) -> str | None:
    """The one of `names` that `given` means. If they are files, it may be a file's name."""
    stem = Path(key_of(given)).stem
    keys = [key_of(given), stem, stem.rpartition(".")[2]] if are_files else [key_of(given)]
    return next((name for key in keys for name in names if key_of(name) == key), None)

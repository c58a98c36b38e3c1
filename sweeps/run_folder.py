"""Claiming a run folder for one driver."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from shiftsweep.errors import InputError, SweepError
from shiftsweep.results.store import Store
from shiftsweep.search_spaces.source import SpecSource

# What a run writes beside its store.
_OUTPUTS = ("spec.yaml", "provenance.json", "report.html", "report.ipynb", "best", "ridges", "store")
_TABLES = ("trials.parquet", "metrics.parquet", "summary.parquet", "proposals.parquet", "ridges.parquet")


def choose_folder(source: SpecSource, out: str | Path | None) -> Path:
    if out is not None:
        return Path(out).expanduser()
    if source.path and source.path.name == "spec.yaml" and Store(source.path.parent).exists():
        return source.path.parent
    return Path("runs") / source.name


@contextmanager
def claim(folder: Path) -> Iterator[Store]:
    """The operating system holds the lock, so it goes with the process however that ends."""
    store = Store(folder)
    marker = store.root / "driver.lock"
    lock = filelock.FileLock(marker, blocking=False)
    try:
        _check_is_ours(store)
        (store.root / "planned").mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{folder}: another sweep is running in this folder; wait, or choose another --out") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise SweepError(f"cannot write {folder}: the disk is full") from error
        raise InputError(f"{folder}: cannot be a run folder ({error.strerror})") from error
    try:
        store.read_plan()  # Refuses a newer format before anything is changed.
        store.remove_partial_files()
        yield store
    finally:
        lock.release()


def _check_is_ours(store: Store) -> None:
    is_empty_store = store.root.is_dir() and not any(store.root.iterdir())
    if store.exists() or (store.root / "planned").is_dir() or is_empty_store:
        return
    if clashes := [name for name in (*_OUTPUTS, *_TABLES) if (store.run_folder / name).exists()]:
        raise InputError(
            f"{store.run_folder}: has no run to continue, and its {clashes[0]} would be overwritten; "
            "choose another --out"
        )

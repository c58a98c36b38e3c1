"""The runs that one server shows: a run folder, or the run folders directly inside a folder."""

from contextlib import suppress
from pathlib import Path

from shiftsweep.errors import InputError, SweepError
from shiftsweep.results.store.places import PathOrUri, files_under
from shiftsweep.results.store.store import Store
from shiftsweep.results.ui.watching import WatchedRun

_MARKS = ("store/plan.json", "trials.parquet")
# A large run takes hundreds of megabytes.
_RUNS_IN_MEMORY = 4


class Catalog:
    def __init__(self, folder: PathOrUri) -> None:
        self.folder = folder
        self._watched: dict[str, WatchedRun] = {}
        try:
            self.is_one_run = _is_run(folder)
            self.runs = {folder.resolve().name or "run": folder} if self.is_one_run else self._find_runs()
            if not self.runs:
                fault = "holds no run, and no folder in it does" if folder.exists() else "no such folder"
                raise InputError(f"{folder}: {fault}; name a sweep's folder, such as runs/demo")
        except OSError as error:
            raise InputError(f"{folder}: cannot be read ({error.strerror})") from error

    def has(self, name: str) -> bool:
        if name not in self.runs:
            self._look_again()
        return name in self.runs

    def watch(self, name: str) -> WatchedRun:
        """As it is now."""
        watched = self._watched.pop(name, None) or WatchedRun(self.runs[name])
        self._watched = dict([*self._watched.items(), (name, watched)][-_RUNS_IN_MEMORY:])
        watched.refresh()
        return watched

    def glance(self) -> dict[str, tuple[str, str]]:
        """Each run's state and its number of results, without reading them."""
        self._look_again()
        found = {}
        for name, folder in self.runs.items():
            found[name] = "cannot be read", ""
            with suppress(InputError, SweepError):
                beat, count = Store(folder).read_heartbeat(), Store(folder).count_records()
                found[name] = "running" if beat and beat.is_alive else "not running", f"{count:,}" if count else ""
        return found

    def _look_again(self) -> None:
        """Not on remote storage, which would list every file of every run."""
        if isinstance(self.folder, Path) and not self.is_one_run:
            with suppress(OSError):
                self.runs = self._find_runs()

    def _find_runs(self) -> dict[str, PathOrUri]:
        if isinstance(self.folder, Path):
            inside = sorted(self.folder.iterdir()) if self.folder.is_dir() else []
            # A name that is no valid text could not be put in an address.
            return {path.name: path for path in inside if path.name.isprintable() and _is_readable_run(path)}
        paths = (path.partition("/") for path in sorted(files_under(self.folder)))
        return {name: self.folder / name for name, _, rest in paths if rest in _MARKS}


def _is_run(folder: PathOrUri) -> bool:
    return any((folder / mark).is_file() for mark in _MARKS)


def _is_readable_run(folder: Path) -> bool:
    with suppress(OSError):
        return _is_run(folder)
    return False

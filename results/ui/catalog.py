"""The runs that one server shows: a run folder, or the run folders directly inside a folder."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shiftsweep.errors import InputError, SweepError, scrub
from shiftsweep.results.store.places import PathOrUri, files_under
from shiftsweep.results.store.store import Store
from shiftsweep.results.ui.watching import WatchedRun

_MARKS = ("store/plan.json", "trials.parquet")
# A large run takes hundreds of megabytes.
_RUNS_IN_MEMORY = 4
# For how long one request for the list reads runs, and how many times as long as that took a running one then rests.
_READING_SECONDS, _REST = 1.0, 30


class Glance(NamedTuple):
    """A row of the list of runs. `trials` has their counts, or why the run is unreadable."""

    state: str
    failures: int | None = None
    trials: str = ""


class _Glanced(NamedTuple):
    glance: Glance = Glance("being read")
    stamp: object = None
    rests_until: float = 0.0


class Catalog:
    def __init__(self, folder: PathOrUri) -> None:
        self.folder = folder
        self._watched: dict[str, WatchedRun] = {}
        self._glanced: dict[str, _Glanced] = {}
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

    def glance(self) -> dict[str, Glance]:
        """A run is read again only if it has changed. Those for which there is no time come first in the next call."""
        self._look_again()
        self._glanced = {name: self._glanced.get(name, _Glanced()) for name in self.runs}
        deadline = time.monotonic() + _READING_SECONDS
        for name in sorted(self.runs, key=lambda name: self._glanced[name].rests_until):
            if self._glanced[name].rests_until < (started := time.monotonic()) < deadline:
                try:
                    glance, stamp = self._glance_at(name)
                except (InputError, SweepError, OSError) as error:
                    glance, stamp = Glance("unreadable", trials=scrub(str(error))), None
                rest = (_REST if glance.state == "running" else 0) * (time.monotonic() - started)
                self._glanced[name] = _Glanced(glance, stamp, started + rest)
        return {name: glanced.glance for name, glanced in self._glanced.items()}

    def _glance_at(self, name: str) -> tuple[Glance, object]:
        folder, store = self.runs[name], Store(self.runs[name])
        beat, paths = store.read_heartbeat(), (folder / part for part in (*_MARKS, "store/results"))
        changes = [path.stat().st_mtime_ns for path in paths if isinstance(path, Path) and path.exists()]
        is_alive = bool(beat and beat.is_alive)
        if (stamp := (beat, is_alive, store.count_records(), changes)) == self._glanced[name].stamp:
            return self._glanced[name].glance, stamp
        watched = self.watch(name) if is_alive else WatchedRun(folder)
        watched.refresh()
        state = watched.standing.state.replace("stopped", "unfinished")
        return Glance(state, watched.run.failures().total(), watched.standing.trials), stamp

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

"""Reading a store again and again while its sweep runs, at the cost of only what is new."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from shiftsweep.errors import InputError
from shiftsweep.results.migrations.folders import Kind
from shiftsweep.results.store.places import Place
from shiftsweep.results.store.records import FAILURES
from shiftsweep.results.store.store import PlanFile, Store


class FollowedStore(Store):
    """What is final is read once, and is the same object in each `read`. A new run of the sweep starts afresh."""

    def __init__(self, run_folder: Place) -> None:
        super().__init__(run_folder)
        self._stamp: list[bytes | None] = []
        self._plan: PlanFile | None = None
        self._final: dict[str, dict[str, Any]] = {}

    def _read_plan_file(self) -> PlanFile | None:
        stamp = [self._bytes_of(name) for name in ("spec.yaml", "provenance.json")]
        if stamp != self._stamp or self._plan is None:
            self._plan, self._stamp, self._final = super()._read_plan_file(), stamp, {}
            self.warnings.clear()
        return self._plan

    def _read_all(self, folder: str, kind: Kind) -> Iterator[Any]:
        known, names = self._final.setdefault(folder, {}), self._names(folder)
        new = [name for name in names if name not in known]
        found = dict(zip(new, self._read_each([self.root / folder / name for name in new], kind), strict=True))
        if folder not in ("running", "unfinished"):
            known |= {name: item for name, item in found.items() if item is not None and _is_final(item)}
        return (item for name in names if (item := known.get(name) or found[name]) is not None)

    def _names(self, folder: str) -> list[str]:
        if isinstance(path := self.root / folder, Path):
            with suppress(OSError):  # Making thousands of `Path`s would be most of a refresh.
                return sorted(name for name in os.listdir(path) if name.endswith(".json") and name[0] != ".")  # noqa: PTH208
        return sorted(path.name for path in self._list(folder, "[!.]*.json"))

    def _bytes_of(self, name: str) -> bytes | None:
        try:
            return (self.run_folder / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{self.run_folder / name}: cannot be read ({error.strerror})") from error


def _is_final(item: object) -> bool:
    return getattr(item, "status", None) not in FAILURES and not getattr(item, "is_provisional", False)

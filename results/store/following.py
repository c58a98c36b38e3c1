"""Reading a store again and again while its sweep runs, at the cost of only what is new."""

from collections.abc import Iterable
from typing import Any

from shiftsweep.results.migrations.folders import Kind
from shiftsweep.results.store.files import read_if_present
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.results.store.records import FAILURES
from shiftsweep.results.store.store import PlanFile, Store


class FollowedStore(Store):
    """What is final is read once, and is the same object in each `read`. A new run of the sweep starts afresh."""

    def __init__(self, run_folder: PathOrUri) -> None:
        super().__init__(run_folder)
        self._stamp: list[bytes | None] = []
        self._plan: PlanFile | None = None
        self._final: dict[str, dict[str, Any]] = {}

    def _read_plan_file(self) -> PlanFile | None:
        stamp = [read_if_present(self.run_folder / name) for name in ("spec.yaml", "provenance.json")]
        if stamp != self._stamp or self._plan is None:
            self._plan, self._stamp, self._final = super()._read_plan_file(), stamp, {}
            self.warnings.clear()
        return self._plan

    def _read_all(self, folder: str, kind: Kind) -> Iterable[Any]:
        known, names = self._final.setdefault(folder, {}), self._names(folder)
        found = self._read_named(folder, [name for name in names if name not in known], kind)
        if folder not in ("running", "unfinished"):
            known |= {name: item for name, item in found.items() if _is_final(item)}
        return [item for name in names if (item := known.get(name) or found.get(name)) is not None]


def _is_final(item: object) -> bool:
    return getattr(item, "status", None) not in FAILURES and not getattr(item, "is_provisional", False)

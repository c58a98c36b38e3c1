"""What planning takes from a run folder that already holds a sweep."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shiftsweep.core.defaults import Table
from shiftsweep.errors import InputError
from shiftsweep.names import find_name
from shiftsweep.results.migrations.conversions import Conversions
from shiftsweep.results.store.records import Plan
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.sweeps.plan.format_1 import find_conversions, with_study_settings
from shiftsweep.sweeps.plan.locating import run_folder_around, run_folder_of


@dataclass(frozen=True)
class StoredSweep:
    store: Store | None = None
    plan: Plan | None = None
    conversions: Conversions = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, store: Store | None) -> "StoredSweep":
        with suppress(InputError):  # Claiming the folder will say what is wrong with it.
            return cls(store, store.recover_plan() if store else None)
        return cls(store)

    @property
    def began_in_format_1(self) -> bool:
        return self.plan is not None and self.plan.began_in_format_1

    def converted(self, component_names: Container[str], data_dir: Path) -> "StoredSweep":
        """With the part of its migration that needs the user's files."""
        store, plan = self.store, self.plan
        if store is None or plan is None or not plan.began_in_format_1:
            return self
        found, warnings = find_conversions((cell.config for cell in plan.cells), component_names, data_dir)
        store.conversions |= found
        plan = (found and store.recover_plan()) or plan
        return StoredSweep(store, with_study_settings(plan, store.run_folder), store.conversions, warnings)


def own_plan(source: SpecSource, stored: StoredSweep) -> Plan | None:
    """That of the run folder whose own spec this is: its spec.yaml, or a winner in its best/."""
    folder, store = run_folder_of(source) or run_folder_around(source), stored.store
    if stored.plan and store and isinstance(store.run_folder, Path) and store.run_folder.absolute() == folder:
        return stored.plan
    if not folder:
        return stored.plan if store and _is_copy_of_its_spec(source, store) else None
    plan = Store(folder).recover_plan()
    if plan is None:  # The tables have a copy.
        from shiftsweep.results.report.tables.stored_tables import StoredTables

        with suppress(InputError):
            return StoredTables(folder).read_plan()
    return plan


def frozen_defaults(source: SpecSource, plan: Plan | None) -> Table:
    """Those of `search` are written into the spec."""
    if plan is None:
        return {}
    if isinstance(search := source.document.get(find_name("search", source.document) or "search"), dict):
        search |= {key: value for key, value in plan.defaults.get("search", {}).items() if not find_name(key, search)}
    return plan.defaults


def _is_copy_of_its_spec(source: SpecSource, store: Store) -> bool:
    """As when a fetched folder is submitted again, or continued on remote storage."""
    with suppress(OSError):
        if source.path and source.path.name == "spec.yaml":
            return source.path.read_bytes() == (store.run_folder / "spec.yaml").read_bytes()
    return False

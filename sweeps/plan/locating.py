"""Where the files and the modules that a spec names are on this machine."""

import os
import pkgutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from shiftsweep.errors import InputError
from shiftsweep.names import find_name
from shiftsweep.results.store.places import PathOrUri, locate
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.sweeps.plan.workplace import Workplace
from shiftsweep.sweeps.trust import ADVICE, Importer, checking_imports, importable, is_inside


def find_workplace(source: SpecSource, data_dir: Path) -> Workplace:
    """If the data's files are neither here nor in `data_dir`, a folder of the spec that has them takes its place."""
    run_folder = run_folder_around(source)
    folders = _folders(source.folders, run_folder)
    elsewhere = [name for name in data_paths(source) if not os.path.exists(os.path.expanduser(name))]  # noqa: PTH110, PTH111
    having = (place for place in (data_dir, *folders) if all(os.path.exists(place / name) for name in elsewhere))  # noqa: PTH110
    import_paths = importable(folders, run_folder) if run_folder else folders
    return Workplace(next(having, data_dir), [str(folder) for folder in import_paths])


def guard_spec(source: SpecSource) -> AbstractContextManager[None]:
    """For whatever imports the code that a spec names. One in a run folder may be someone else's."""
    run_folder, here = run_folder_around(source), Path.cwd()
    is_in_strange_folder = run_folder and is_inside(here, run_folder) and not importable([here], run_folder)
    if is_in_strange_folder and not source.trusts_code and any(pkgutil.iter_modules([str(here)])):
        raise InputError(f"{run_folder}: Ray would import the Python files in this working folder; {ADVICE}")
    folders = _folders(source.folders, run_folder)
    return checking_imports(Importer(folders, run_folder, source.trusts_code, source.given_texts))


def guard_run(run_folder: PathOrUri, trust_code: bool) -> AbstractContextManager[None]:
    """For whatever builds a stored trial again."""
    local = [run_folder.absolute()] if isinstance(run_folder, Path) else []
    return checking_imports(Importer(_folders([*local, Path.cwd()], run_folder), run_folder, trust_code))


def run_folder_around(source: SpecSource) -> Path | None:
    """That of a spec which a run wrote: its spec.yaml, or one of those in best/."""
    if source.path is None or (source.path.name != "spec.yaml" and source.path.parent.name != "best"):
        return None
    folder = source.path.parent if source.path.name == "spec.yaml" else source.path.parent.parent
    return folder if Store(folder).exists() or (folder / "provenance.json").is_file() else None


def _folders(given: list[Path], run_folder: PathOrUri | None) -> list[Path]:
    """Then those that the run was started from, so that it can be continued from anywhere."""
    provenance = Store(run_folder).read_provenance() if isinstance(run_folder, Path) else []
    earlier = (entry.get("working_folder") for entry in provenance)
    return list(dict.fromkeys([*given, *(Path(folder) for folder in earlier if isinstance(folder, str))]))


def data_setting(data: Mapping[str, Any], name: str) -> Any:
    """Its value in the spec's `data`, however the key is spelled there."""
    return data.get(find_name(name, data) or name)


def data_paths(source: SpecSource) -> list[str]:
    """The files or the folder of a built-in data set, as the spec writes them."""
    data = source.parse().data
    if ":" in str(data_setting(data, "name")):
        return []
    given = [value for name in ("files", "folder") if (value := data_setting(data, name))]
    given += filter(None, folders_in_grid(source))
    return [str(path) for item in given for path in (item if isinstance(item, list | tuple) else [item])]


def folders_in_grid(source: SpecSource) -> list[str | None]:
    spec = source.parse()
    is_ours = not any(":" in str(value) for section in (spec.model, spec.penalty or {}) for value in section.values())
    key = find_name("data.folder", spec.grid) or (is_ours and find_name("folder", spec.grid))
    return list(spec.grid[key]) if key else []


def run_folder_of(source: SpecSource) -> Path | None:
    """The run folder whose spec.yaml this is, if it is one. It may have lost its plan, or all of its store."""
    if source.path is None or source.path.name != "spec.yaml":
        return None
    store = Store(folder := source.path.parent)
    return folder if _has_store(store) or (folder / "trials.parquet").is_file() or store.read_provenance() else None


def choose_folder(source: SpecSource, out: str | PathOrUri | None) -> PathOrUri:
    if out is not None:
        return locate(out)
    folder = run_folder_of(source)
    if folder and not _has_store(Store(folder)):
        raise InputError(
            f"{folder}: its store/ is gone, so it cannot be continued; put that back, or give --out to train it all "
            "again in another folder"
        )
    return folder or Path("runs") / source.name


def _has_store(store: Store) -> bool:
    return store.exists() or (store.root / "plan-copy.json").is_file() or (store.root / "planned").exists()

"""Where the files and the modules that a spec names are on this machine."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftsweep.names import find_name
from shiftsweep.results.store.places import PathOrUri, locate
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.sweeps.plan.workplace import Workplace


def find_workplace(source: SpecSource, data_dir: Path) -> Workplace:
    """If the data's files are neither here nor in `data_dir`, a folder of the spec that has them takes its place."""
    folders = list(source.folders)
    if source.path and source.path.name == "spec.yaml":  # So that a run can be continued from anywhere.
        earlier = (entry.get("working_folder") for entry in Store(source.path.parent).read_provenance())
        folders += [Path(folder) for folder in earlier if isinstance(folder, str)]
    folders = list(dict.fromkeys(folders))
    elsewhere = [name for name in data_paths(source) if not os.path.exists(os.path.expanduser(name))]  # noqa: PTH110, PTH111
    having = (place for place in (data_dir, *folders) if all(os.path.exists(place / name) for name in elsewhere))  # noqa: PTH110
    return Workplace(next(having, data_dir), [str(folder) for folder in folders])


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
    """The run folder whose spec.yaml this is, if it is one."""
    if source.path and source.path.name == "spec.yaml" and Store(source.path.parent).exists():
        return source.path.parent
    return None


def choose_folder(source: SpecSource, out: str | PathOrUri | None) -> PathOrUri:
    if out is not None:
        return locate(out)
    return run_folder_of(source) or Path("runs") / source.name

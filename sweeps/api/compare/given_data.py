"""The data and the options that `compare` and `shift` are given, on their way to a `DataSet`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shiftsweep.errors import InputError, SettingError
from shiftsweep.sweeps.data.dataset import DataSet
from shiftsweep.sweeps.data.table import TableDataSet
from shiftsweep.sweeps.plan.components import find_component


def as_paths(data: Any) -> tuple[Any, bool]:
    """A list of paths and True, or else the objects as they came and False."""
    paths = [data] if isinstance(data, str | os.PathLike) else list(data) if isinstance(data, Iterator) else data
    return paths, isinstance(paths, list | tuple) and all(isinstance(path, str | os.PathLike) for path in paths)


def is_listing(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def as_settings(options: dict[str, Any]) -> dict[str, Any]:
    return {key: list(value) if is_listing(value) else value for key, value in options.items() if value is not None}


def load_naming_dates(section: dict[str, Any], data_dir: Path) -> DataSet:
    """Adds to `section` the columns that look like dates or times, unless it lists some.

    A spec reads such a column as dates only if it names it.
    """
    component = find_component("data", section["name"])
    data_set: DataSet = component.create(section).load(data_dir)
    if isinstance(data_set, TableDataSet) and data_set.hidden_dates and "dates" not in section:
        section["dates"] = data_set.hidden_dates
        data_set = component.create(section).load(data_dir)
    return data_set


@contextmanager
def flag_context() -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise InputError(f"--{error.key.replace('_', '-')} {error.cause}") from error

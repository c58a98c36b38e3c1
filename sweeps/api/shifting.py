"""`shiftsweep.shift`. It stands above compare, whose ways of giving data it shares."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shiftsweep.core.datasets.paths import resolve_data_dir
from shiftsweep.errors import InputError, SettingError
from shiftsweep.results.report.shift_report import Shift
from shiftsweep.sweeps.api.compare.given_data import as_paths, as_settings, flag_context
from shiftsweep.sweeps.api.compare.in_memory import save_objects
from shiftsweep.sweeps.data import SPLIT_SETTINGS
from shiftsweep.sweeps.data.card import make_card
from shiftsweep.sweeps.data.dataset import DataSet
from shiftsweep.sweeps.data.files import find_files
from shiftsweep.sweeps.data.reading import read_table
from shiftsweep.sweeps.data.reading.options import Name
from shiftsweep.sweeps.data.reading.text import key_of
from shiftsweep.sweeps.data.shift.analysis import analyse
from shiftsweep.sweeps.data.table import Table
from shiftsweep.sweeps.plan.components import find_component
from shiftsweep.sweeps.plan.profiles import load_completing, refuse_lookalikes

_ONLY_FOR_TRAINING = ("files", "group", *SPLIT_SETTINGS)


def shift(data: Any, target: Name, *, seed: int = 0, **options: Any) -> Shift:
    """Say what differs between the sites of a table, and which kind of method that calls for. It starts no Ray.

    `data` is one or more paths, a DataFrame, or a mapping from each site's name to its DataFrame.
    `options` are the flags of `shiftsweep shift`, such as `env`.
    """
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"--seed must be a whole number from 0 on, and is {seed!r}")
    given = as_settings({"target": target, **options})
    paths, are_paths = as_paths(data)
    if are_paths:
        data_set = _read([os.fspath(path) for path in paths], given, resolve_data_dir(None))
    else:
        data_set = _read_frames(paths, given)
    findings, card = analyse(data_set, seed), make_card(data_set, None)
    return Shift(findings, card.notes, card.warnings)


def _read_frames(frames: Any, options: dict[str, Any]) -> DataSet:
    """Through files, so that they are read exactly as `compare` reads them."""
    with TemporaryDirectory() as folder:
        paths, options = save_objects(frames, options, Path(folder))
        names = [f"the DataFrame of {key!r}" for key in frames] if isinstance(frames, Mapping) else ["the DataFrame"]

        def renamed(message: str) -> str:
            for path, name in zip(paths, names, strict=False):
                message = message.replace(str(Path(folder, path)), name).replace(path, name)
            return message

        try:
            data_set = _read(paths, options, Path(folder))
        except InputError as error:
            raise InputError(renamed(str(error))) from error
        return replace(data_set, notes=[*map(renamed, data_set.notes)])


def _read(paths: list[str], options: dict[str, Any], data_dir: Path) -> DataSet:
    table = find_component("data", "table")
    if not paths:
        raise InputError("name at least one file")
    with flag_context():
        for key in options:
            if key not in table.setting_types() or key in _ONLY_FOR_TRAINING:
                raise SettingError(key, "is not an option of shift")
        if "target" not in options:
            raise SettingError("target", "is missing; name the column to predict")
        # A site with no labels is too small, and the others can still say what the shortcut is.
        settings = {"name": "table", "files": paths, "small_envs": "drop", **options}
        try:
            data_set = load_completing(settings, data_dir)
        except InputError:
            unlabelled = _lacking_target(table.create(settings), data_dir)
            if not 0 < len(unlabelled) < len(paths):
                raise
            data_set = load_completing(settings | {"files": [p for p in paths if p not in unlabelled]}, data_dir)
            note = f"left out, for lack of the target's column: {', '.join(unlabelled)}"
            data_set = replace(data_set, notes=[*data_set.notes, note])
        refuse_lookalikes(options, data_set)
    return data_set


def _lacking_target(table: Table, data_dir: Path) -> list[str]:
    try:
        files = (read_table(path, table.label_names(), table) for path in find_files(table.paths(), data_dir))
        names = [file.names for file in files]
    except InputError:
        return []
    return [path for path, known in zip(table.paths(), names, strict=True) if key_of(str(table.target)) not in known]

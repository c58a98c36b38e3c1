"""DataFrames and torch data sets become files in the run folder, so that workers and later commands find them."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from torch.utils.data import IterableDataset

from shiftsweep.errors import InputError, one_line
from shiftsweep.results.store.files import write_output
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.sweeps.data.reading.raw_table import MAX_BYTES
from shiftsweep.sweeps.data.reading.text import key_of
from shiftsweep.sweeps.data.reading.typed_files import frame_as_arrow

_ENVIRONMENT = "environment"


def save_objects(data: Any, settings: dict[str, Any], folder: PathOrUri) -> tuple[list[str], dict[str, Any]]:
    """The files, by their path in `folder`, and the settings that read them."""
    if not isinstance(folder, Path):
        raise InputError("data from Python needs a run folder on disk; for S3, save the data to files first")
    if isinstance(data, pd.DataFrame):
        return [_save(folder, _as_parquet(data), "parquet")], settings
    if not isinstance(data, Mapping) or not data:
        raise InputError("give paths, a DataFrame, or a mapping from each environment to its DataFrame or data set")
    if "env" in settings:
        raise InputError("the keys of the mapping are the environments, so leave `env` out")
    if not all(isinstance(part, pd.DataFrame) for part in data.values()):
        target = str(settings.get("target", "y"))
        return [_save(folder, _as_npz(data, target), "npz")], settings | {"target": target, "env": _ENVIRONMENT}
    column, taken = _ENVIRONMENT, {key_of(str(name)) for frame in data.values() for name in frame.columns}
    while column in taken:
        column += "_"
    frames = [frame.assign(**{column: str(name)}) for name, frame in data.items()]
    return [_save(folder, _as_parquet(frame), "parquet") for frame in frames], settings | {"env": column}


def _save(folder: Path, content: bytes, suffix: str) -> str:
    name = f"data/{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"
    write_output(folder / name, content)
    return name


def _as_parquet(frame: pd.DataFrame) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(frame_as_arrow(frame), buffer)
    return buffer.getvalue()


def _as_npz(data: Mapping[Any, Any], target: str) -> bytes:
    inputs, targets, names, size = [], [], [], 0
    for name, rows in data.items():
        try:
            for row, answer in rows if isinstance(rows, IterableDataset) else (rows[i] for i in range(len(rows))):
                inputs.append(np.array(np.asarray(row), ndmin=1))
                targets.append(np.asarray(answer).item())
                names.append(str(name))
                size += inputs[-1].nbytes
                if inputs[-1].shape != inputs[0].shape or inputs[-1].dtype.kind not in "buif":
                    raise ValueError(
                        f"it is {inputs[-1].dtype} of shape {inputs[-1].shape}; the first is {inputs[0].shape}"
                    )
                if size > MAX_BYTES:
                    raise ValueError(f"all inputs together may have {MAX_BYTES:,} bytes; use a folder of images")
        except (TypeError, ValueError, KeyError, RuntimeError) as error:
            cause = f"must give pairs of an array and one target ({one_line(error)})"
            raise InputError(f"the data set of {name!r}, at row {names.count(str(name)) + 1}: it {cause}") from error
        if str(name) not in names[-1:]:
            raise InputError(f"the data set of {name!r} has no rows")
    arrays: dict[str, Any] = {"x": np.stack(inputs), target: np.array(targets), _ENVIRONMENT: np.array(names)}
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()

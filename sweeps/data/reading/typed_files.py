"""Files and objects whose cells have types."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import feather

from shiftsweep.errors import InputError, one_line
from shiftsweep.sweeps.data.reading.raw_table import RawTable, check_size
from shiftsweep.sweeps.data.reading.text import key_of

_MAX_CELLS = 1_000_000_000


def read_parquet(path: Path) -> RawTable:
    try:
        file = pq.ParquetFile(path)
        check_cells(str(path), file.metadata.num_rows, file.metadata.num_columns)
        return from_arrow(str(path), file.read())
    except (pa.ArrowException, json.JSONDecodeError) as error:
        raise InputError(f"{path}: a damaged Parquet file ({one_line(error)})") from error


def read_feather(path: Path) -> RawTable:
    try:
        table = feather.read_table(path)
        check_cells(str(path), table.num_rows, table.num_columns)
        table.validate(full=True)
        return from_arrow(str(path), table)
    except pa.ArrowException as error:
        raise InputError(f"{path}: a damaged Feather file ({one_line(error)})") from error


def check_cells(source: str, rows: int, columns: int) -> None:
    check_size(source, rows, columns)
    if rows * columns > _MAX_CELLS:
        raise InputError(f"{source}: a table may have at most {_MAX_CELLS:,} cells")


def from_arrow(source: str, table: pa.Table) -> RawTable:
    columns = [_in_seconds(cells) if pa.types.is_duration(cells.type) else cells for cells in table.columns]
    pairs = [pair for pair in zip(table.column_names, columns, strict=True) if not pair[0].startswith("__index_level_")]
    raw = RawTable(source, np.arange(1, len(table) + 1)).fill([name for name, _ in pairs], [c for _, c in pairs])
    if len(pairs) < len(columns):
        raw.notes.append("the unnamed index that pandas saved with it is left out")
    raw.typed_as_text = {key_of(item.name) for item in table.schema if item.type in (pa.string(), pa.large_string())}
    return raw


def _in_seconds(durations: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(durations.to_numpy() / np.timedelta64(1, "s"), from_pandas=True)])


def frame_as_arrow(frame: pd.DataFrame) -> pa.Table:
    """A named index is a column. A column of mixed types becomes text."""

    def convert(cells: "pd.Series[Any]") -> pa.Array:
        is_wrapped = isinstance(cells.dtype, pd.CategoricalDtype | pd.SparseDtype)
        cells = pd.Series(np.asarray(cells)) if is_wrapped else cells
        with suppress(pa.ArrowException, OverflowError):
            if not isinstance(cells.dtype, pd.IntervalDtype):
                return pa.array(cells, from_pandas=True)
        return pa.array(cells.astype(object).map(str).mask(cells.isna()), pa.string(), from_pandas=True)

    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    return pa.table([convert(cells) for _, cells in frame.items()], names=[str(name) for name in frame.columns])


def from_arrays(source: str, arrays: dict[str, NDArray[Any]]) -> RawTable:
    """A vector is a column, and a matrix `x` is the columns x0, x1 and so on."""
    columns: list[tuple[str, NDArray[Any]]] = []
    for name, values in arrays.items():
        if values.ndim not in (1, 2):
            raise InputError(f"{source}: the array {name!r} has shape {values.shape}, so it is not part of a table")
        check_size(source, len(values), len(columns) + int(np.prod(values.shape[1:])))
        is_one = values.ndim == 1 or (values.shape[1] == 1 and key_of(name) != "x")
        columns += [(name, values.reshape(-1))] if is_one else [(f"{name}{i}", c) for i, c in enumerate(values.T)]
    if len({len(values) for values in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(values):,}" for name, values in arrays.items())
        raise InputError(f"{source}: its arrays need the same number of rows, but {lengths}")
    try:
        return from_arrow(source, pa.table([pa.array(cells) for _, cells in columns], [name for name, _ in columns]))
    except pa.ArrowException as error:
        raise InputError(f"{source}: an array holds neither numbers nor text ({one_line(error)})") from error

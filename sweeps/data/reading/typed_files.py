"""Files and objects whose cells have types."""

import json
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import feather

from shiftsweep.errors import InputError, one_line
from shiftsweep.size_limits import check_expansion, most_unpacked
from shiftsweep.sweeps.data.reading.raw_table import RawTable, check_size
from shiftsweep.sweeps.data.reading.text import key_of

_MAX_CELLS = 1_000_000_000
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def read_parquet(path: Path) -> RawTable:
    try:
        file = pq.ParquetFile(path)
        check_cells(path, file.metadata.num_rows, file.metadata.num_columns)
        _check_pages(path, file.metadata)
        return from_arrow(str(path), file.read())
    except (pa.ArrowException, json.JSONDecodeError) as error:
        raise InputError(f"{path}: a damaged Parquet file ({one_line(error)})") from error


def _check_pages(path: Path, metadata: pq.FileMetaData) -> None:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(place) for group in groups for place in range(metadata.num_columns)]
    # A list has many values in one cell, and a run of equal values takes no room in a page.
    size = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
    check_expansion(path, size)
    texts = (item for item in chunks if item.physical_type == "BYTE_ARRAY" and item.has_dictionary_page)
    if names := {item.path_in_schema for item in texts}:
        coded = pq.ParquetFile(path, metadata=metadata, read_dictionary=names)
        # A group's first row brings its dictionaries, whose longest texts spare most files a second reading.
        firsts = (islice(coded.iter_batches(1, [group], names), 1) for group in range(metadata.num_row_groups))
        longest = (sum(map(_longest_text, first.columns)) for first in chain.from_iterable(firsts))
        if size + max(longest, default=0) * metadata.num_rows > most_unpacked(path):
            check_expansion(path, size + _spelled_out_bytes(coded.read(names)))


def _longest_text(cells: pa.Array) -> int:
    return (pc.max(pc.binary_length(cells.dictionary)).as_py() or 0) if _is_coded_text(cells.type) else 0


def _is_coded_text(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and kind.value_type in _TEXT_TYPES


def read_feather(path: Path, is_first_version: bool) -> RawTable:
    """The first version has no compression."""
    try:
        table = feather.read_table(path) if is_first_version else _read_in_batches(path)
        check_cells(path, table.num_rows, table.num_columns)
        table.validate(full=True)
        check_expansion(path, _spelled_out_bytes(table))
        return from_arrow(str(path), table)
    except pa.ArrowException as error:
        raise InputError(f"{path}: a damaged Feather file ({one_line(error)})") from error


def _read_in_batches(path: Path) -> pa.Table:
    from pyarrow import dataset  # Slow to import. It counts the rows without unpacking them.

    described = dataset.dataset(path, format="ipc")
    check_cells(path, described.count_rows(), len(described.schema))
    batches, size = [], 0
    with pa.OSFile(str(path)) as file, pa.ipc.open_file(file) as reader:
        for number in range(reader.num_record_batches):
            batches.append(reader.get_batch(number))
            size += batches[-1].nbytes
            check_expansion(path, size)
        return pa.Table.from_batches(batches, reader.schema)


def _spelled_out_bytes(table: pa.Table) -> int:
    """Of the texts that its dictionaries' codes stand for."""
    texts = (part for cells in table.columns if _is_coded_text(cells.type) for part in cells.chunks)
    return sum(pc.sum(pc.binary_length(part.dictionary).take(part.indices)).as_py() or 0 for part in texts)


def check_cells(path: Path, rows: int, columns: int) -> None:
    check_size(str(path), rows, columns)
    if rows * columns > _MAX_CELLS:
        raise InputError(f"{path}: a table may have at most {_MAX_CELLS:,} cells")
    check_expansion(path, rows * columns)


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

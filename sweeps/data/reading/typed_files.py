"""Files and objects whose cells have types."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import feather

from shiftsweep.core.datasets.npz import PICKLED, load_arrays
from shiftsweep.errors import InputError, one_line
from shiftsweep.size_limits import check_expansion, most_unpacked
from shiftsweep.sweeps.data.reading.raw_table import RawTable, check_size
from shiftsweep.sweeps.data.reading.text import key_of

_MAX_CELLS = 1_000_000_000
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def read_parquet(path: Path) -> RawTable:
    try:
        file = pq.ParquetFile(path)
        # Lists and records can be no input, so they are never unpacked.
        leaves = enumerate(map(file.schema.column, range(file.metadata.num_columns)))
        plain = {place: leaf.name for place, leaf in leaves if leaf.path == leaf.name and not leaf.max_repetition_level}
        names = dict.fromkeys(plain.values())
        nested = [item for item in file.schema_arrow if item.name not in names]
        check_cells(path, file.metadata.num_rows, len(file.schema_arrow))
        _check_pages(path, file.metadata, plain)
        table = file.read(list(names) if nested else None)
        causes = {item.name: f"it holds {item.type}, and not plain values" for item in nested}
        return from_arrow(str(path), table, causes)
    except (pa.ArrowException, json.JSONDecodeError) as error:
        raise InputError(f"{path}: a damaged Parquet file ({one_line(error)})") from error


def _check_pages(path: Path, metadata: pq.FileMetaData, places: Collection[int]) -> None:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(place) for group in groups for place in places]
    # A run of equal values takes no room in a page.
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


def from_arrow(source: str, table: pa.Table, unreadable: Mapping[str, str] | None = None) -> RawTable:
    """`unreadable` are further columns, with the reason why each was not read."""
    raw = RawTable(source, np.arange(1, len(table) + 1))
    for name, cause in (unreadable or {}).items():
        table, raw.unreadable[key_of(name)] = table.append_column(name, pa.nulls(len(table))), cause
    columns = [_in_seconds(cells) if pa.types.is_duration(cells.type) else cells for cells in table.columns]
    pairs = [pair for pair in zip(table.column_names, columns, strict=True) if not pair[0].startswith("__index_level_")]
    raw.fill([name for name, _ in pairs], [c for _, c in pairs])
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
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            if not isinstance(cells.dtype, pd.IntervalDtype):
                values = pa.array(cells, from_pandas=True)
                # No input either way, and Parquet cannot hold every nested type.
                return pa.nulls(len(cells), pa.list_(pa.null())) if pa.types.is_nested(values.type) else values
        texts = [str(cell).encode(errors="backslashreplace") for cell in cells]
        return pa.array(texts, pa.string(), mask=cells.isna().to_numpy())

    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    return pa.table([convert(cells) for _, cells in frame.items()], names=[str(name) for name in frame.columns])


def read_npz(path: Path, wanted: Collection[str]) -> RawTable:
    pickled: list[str] = []
    arrays = load_arrays(path, pickled)
    return from_arrays(str(path), arrays, wanted, dict.fromkeys(pickled, PICKLED))


def from_arrays(
    source: str,
    arrays: dict[str, NDArray[Any]],
    wanted: Collection[str] = (),
    unreadable: Mapping[str, str] | None = None,
) -> RawTable:
    """A vector is a column, and a matrix `x` is the columns x0, x1 and so on. The `wanted` ones say how long."""
    keys, causes = set(map(key_of, wanted)), dict(unreadable or {})
    lengths = {key_of(name): len(values) for name, values in arrays.items() if values.ndim}
    rows = mode([length for key, length in lengths.items() if key in keys] or lengths.values() or [0])
    columns: list[tuple[str, pa.Array]] = []
    matrices: dict[str, list[str]] = {}
    for name, values in arrays.items():
        if values.ndim not in (1, 2) or len(values) != rows:
            causes[name] = f"the array has shape {values.shape}, so it is not part of a table of {rows:,} rows"
            continue
        check_size(source, rows, len(columns) + int(np.prod(values.shape[1:])))
        is_one = values.ndim == 1 or (values.shape[1] == 1 and key_of(name) != "x")
        parts = {name: values.reshape(-1)} if is_one else {f"{name}{i}": cells for i, cells in enumerate(values.T)}
        try:
            columns += [(title, pa.array(cells)) for title, cells in parts.items()]
        except (pa.ArrowException, UnicodeError) as error:
            causes[name] = f"the array holds neither numbers nor text ({one_line(error)})"
        else:
            matrices |= {} if is_one else {key_of(name): list(map(key_of, parts))}
    if causes and not columns:
        raise InputError(f"{source}: {next(iter(causes.values()))}")
    table = from_arrow(source, pa.table([cells for _, cells in columns], [name for name, _ in columns]), causes)
    table.copies |= matrices
    return table

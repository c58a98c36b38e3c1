"""Reading the rows that an exported model is asked about, as its training rows were read."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.datasets.npz import load_arrays
from shiftsweep.errors import InputError
from shiftsweep.names import encodable
from shiftsweep.sweeps.data.arrays import as_inputs, channels_first, split_arrays
from shiftsweep.sweeps.data.columns import Column, read_column
from shiftsweep.sweeps.data.image_files.checking import find_faults, leave_out
from shiftsweep.sweeps.data.image_files.decoding import ImageReader
from shiftsweep.sweeps.data.image_files.layouts import folder_names
from shiftsweep.sweeps.data.image_files.listing import list_images
from shiftsweep.sweeps.data.labelling import NO_ENVIRONMENT
from shiftsweep.sweeps.data.labelling.labels import read_as_written
from shiftsweep.sweeps.data.labelling.periods import group_by_period, read_calendar_dates
from shiftsweep.sweeps.data.preprocessing import encode_rows
from shiftsweep.sweeps.data.reading import Problems, RawTable, ReadOptions, read_table
from shiftsweep.sweeps.data.reading.options import listed
from shiftsweep.sweeps.data.reading.text import MISSING, key_of, quoted
from shiftsweep.sweeps.data.reading.typed_files import frame_as_arrow, from_arrow
from shiftsweep.sweeps.data.reading.values import TableValues
from shiftsweep.sweeps.deploy.model_file import ExportedModel
from shiftsweep.sweeps.deploy.novelty import describe_novel_arrays, describe_novelty
from shiftsweep.wording import first_few


@dataclass
class NewRows:
    """`files` names the rows if they are images. `table` has their cells if they are a table's."""

    inputs: Tensor | LazyRows
    labels: Column | None = None
    environments: Column | None = None
    files: list[str] | None = None
    table: RawTable | None = None
    warnings: list[str] = field(default_factory=list)


def read_rows(model: ExportedModel, data: Any, options: ReadOptions, skip_unreadable: bool = False) -> NewRows:
    """`data` is a path, a DataFrame or an array."""
    kind = model.preprocessing.kind
    if skip_unreadable and kind != "images":
        raise InputError("--skip-unreadable is for image files, and this model does not take them")
    if isinstance(data, Path):
        if not data.exists() or (kind != "images" and not data.is_file()):
            raise InputError(f"{data}: {'not a plain file' if data.exists() else 'no such file'}")
        if kind == "images":
            return _images(model, data, skip_unreadable)
        if kind == "arrays":
            return _arrays(model, str(data), load_arrays(data))
        return _table(model, _read_file(model, data, options), options)
    if kind == "table" and isinstance(data, pd.DataFrame):
        return _table(model, from_arrow("the DataFrame", frame_as_arrow(data)), options)
    if kind == "images" or not isinstance(data, np.ndarray | Tensor):
        wanted = {"table": "a file or a DataFrame", "arrays": "an .npz file or an array", "images": "image files"}
        raise InputError(f"this model takes {wanted[kind]}, and not a {type(data).__name__}")
    values = data.detach().cpu().numpy() if isinstance(data, Tensor) else data
    return _matrix(model, values, options) if kind == "table" else _arrays(model, "the array", {"x": values})


def _read_file(model: ExportedModel, path: Path, options: ReadOptions) -> RawTable:
    """A file with no header may lack the target, as new rows do. The table's `faults` are left to the caller."""
    wanted = [*model.needed, *(encoder.name for encoder in model.preprocessing.codings), model.target.name]
    usual = model.training.conventions
    if not options.columns or listed(options.columns) != listed(model.reading.get("columns", ())):
        return read_table(path, wanted, options, Problems(), usual)
    try:
        return read_table(path, wanted, options, usual=usual)
    except InputError as error:
        inputs = tuple(name for name in listed(options.columns) if key_of(name) != key_of(model.target.name))
        with suppress(InputError):
            table = read_table(path, wanted, replace(options, columns=inputs), usual=usual)
            table.notes.append(f"its columns are taken as those of training without {quoted(model.target.name)}")
            return table
        raise InputError(
            f"{error}. The model remembers --columns from training; give others if this file has them"
        ) from error


def _matrix(model: ExportedModel, values: Any, options: ReadOptions) -> NewRows:
    """For a model whose columns were those of one array."""
    names = [encoder.name for encoder in model.preprocessing.codings]
    stem = names[0].removesuffix("0")
    if names != [f"{stem}{index}" for index in range(len(names))]:
        raise InputError("this model's columns have names, so it takes a file or a DataFrame, and not an array")
    if values.shape[1:] != (len(names),):
        raise InputError(f"the array has shape {values.shape}, and the model takes rows of {len(names)} numbers")
    return _table(model, from_arrow("the array", frame_as_arrow(pd.DataFrame(values, columns=names))), options)


def _table(model: ExportedModel, table: RawTable, options: ReadOptions) -> NewRows:
    file, count, problems = TableValues(table, options, model.training.conventions), len(table.lines), Problems()
    problems.add(*table.faults)
    if absent := [name for name in model.needed if key_of(name) not in table.cells]:
        noun, names = "column" if len(absent) == 1 else "columns", ", ".join(first_few([*map(quoted, absent)], 30))
        problems.add(f"{table.source}: it lacks the {noun} {names}, which the model needs")
    columns, present, codings = {}, set(model.needed) - set(absent), model.preprocessing.codings
    for encoder in codings:
        key = key_of(encoder.name)
        if encoder.name in present:
            with problems.noting():
                columns[key] = read_column([file], key, encoder.kind)
        else:
            missing = -1 if encoder.kind == "category" else np.nan
            columns[key] = Column(encoder.name, encoder.kind, np.broadcast_to(missing, count))
    problems.check()
    warnings = describe_novelty([encoder for encoder in codings if encoder.name in present], columns, model.training)
    warnings += [*table.warnings, *(f"{table.source}: {note}" for note in table.notes)]
    inputs = encode_rows(codings, columns, np.arange(count))
    return _with_labels(NewRows(inputs, table=table, warnings=warnings), model, file)


def _with_labels(rows: NewRows, model: ExportedModel, file: TableValues) -> NewRows:
    if (key := key_of(model.target.name)) in file.table.cells:
        try:
            rows.labels = (
                read_column([file], key, "number") if model.target.is_numeric else read_as_written([file], key, MISSING)
            )
        except InputError as error:
            rows.warnings.append(f"no scores, as the target cannot be read: {error}")
    if model.env is None or (key := key_of(model.env)) not in file.table.cells:
        return rows
    if model.training.period:
        try:
            rows.environments = group_by_period(read_calendar_dates([file], key), model.training.period)
        except InputError as error:
            rows.warnings.append(f"the rows are not told apart by period, as their dates cannot be read: {error}")
    else:
        rows.environments = read_column([file], key, "category", NO_ENVIRONMENT)
    return rows


def _arrays(model: ExportedModel, source: str, arrays: dict[str, Any]) -> NewRows:
    blocks, labels = split_arrays(source, arrays, [model.target.name, *filter(None, [model.env])])
    shape = model.preprocessing.shape
    turned = blocks if blocks.shape[1:] == shape else channels_first(blocks)
    if turned.shape[1:] != shape:
        raise InputError(f"{source}: its rows have shape {blocks.shape[1:]}, and the model takes {shape}")
    if (blocks.dtype == np.uint8) != model.preprocessing.has_bytes:
        wanted = "uint8 pixels" if model.preprocessing.has_bytes else "other numbers than uint8 pixels"
        raise InputError(f"{source}: its rows are {blocks.dtype}, and the model was trained on {wanted}")
    inputs = as_inputs(turned)
    rows = NewRows(inputs, warnings=describe_novel_arrays(inputs, model.training))
    return _with_labels(rows, model, labels) if labels else rows


def _images(model: ExportedModel, root: Path, skip_unreadable: bool) -> NewRows:
    """They are scored if their first, second or third folders are named after the classes."""
    folder, names = (root, list_images(root)[0]) if root.is_dir() else (root.parent, [root.name])
    warnings: list[str] = []
    # First, so that a long prediction does not end at its last file.
    if faults := find_faults([f"{folder}/{name}" for name in names], range(len(names))):
        kept, note = leave_out(faults, names, skip_unreadable)
        names, warnings = [names[row] for row in kept.tolist()], [note]
    places = [encodable(name).split("/") for name in names]
    inputs = ImageReader([f"{folder}/{name}" for name in names], model.row_shape[-1]).rows(np.arange(len(names)))
    rows = NewRows(inputs, files=list(map(encodable, names)), warnings=warnings)
    classes = set(map(key_of, model.target.classes))
    for depth in (1, 0, 2):
        if all(len(parts) > depth + 1 for parts in places) and any(key_of(parts[depth]) in classes for parts in places):
            rows.labels = folder_names("class", [parts[depth] for parts in places])
            rows.environments = folder_names("folder", ["/".join(parts[:depth]) for parts in places]) if depth else None
            break
    return rows

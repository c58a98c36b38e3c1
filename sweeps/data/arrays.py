"""The data set `arrays`: .npz files whose rows are images or other blocks of numbers."""

import zipfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftsweep.core.datasets.inputs.listings import hash_each
from shiftsweep.core.datasets.inputs.torch_rows import FEW_VALUES
from shiftsweep.core.datasets.npz import load_arrays
from shiftsweep.errors import InputError
from shiftsweep.results.store.config import content_id
from shiftsweep.sweeps.data.columns import Column, Rows
from shiftsweep.sweeps.data.dataset import DataSet, Preprocessing
from shiftsweep.sweeps.data.labelling import LabelledFiles
from shiftsweep.sweeps.data.reading import ReadOptions
from shiftsweep.sweeps.data.reading.text import key_of
from shiftsweep.sweeps.data.reading.typed_files import from_arrays
from shiftsweep.sweeps.data.reading.values import TableValues
from shiftsweep.sweeps.data.suspects.subjects import has_subject_name, read_spare


@dataclass(frozen=True, kw_only=True)
class ArrayDataSet(DataSet):
    blocks: NDArray[Any]

    def fit(self, rows: Rows) -> Preprocessing:
        return Preprocessing("arrays", self.blocks.shape[1:], has_bytes=self.blocks.dtype == np.uint8)

    def inputs(self, preprocessing: Preprocessing, rows: Rows) -> Tensor:
        return as_inputs(self.blocks[rows])

    def fingerprints(self) -> NDArray[np.uint64]:
        return hash_each(block.tobytes() for block in self.blocks)

    def columns_of_values(self) -> Iterable[Column] | None:
        if self.blocks[0].size > FEW_VALUES:
            return None
        return (Column("", "number", values.astype(float)) for values in self.blocks.reshape(len(self.blocks), -1).T)

    @cached_property
    def digest(self) -> str:
        """The same bytes are other inputs in another shape or type."""
        return content_id([self.digest_with(self.fingerprints()), self.blocks.shape, self.blocks.dtype.str])


@dataclass(frozen=True, kw_only=True)
class Arrays(LabelledFiles):
    """Your own arrays. `target` and `env` name those of a value for each row. The inputs are `x`, or the only other."""

    def _read(self, paths: Sequence[Path]) -> DataSet:
        parts, files, notes, spare = [], [], [], []
        for path in paths:
            arrays = load_arrays(path)
            blocks, labels = split_arrays(str(path), arrays, self.label_names())
            used = set(map(key_of, self.label_names()))
            if unused := [name for name, values in arrays.items() if values is not blocks and key_of(name) not in used]:
                notes.append(f"{path}: these arrays are left out: {', '.join(unused)}")
            if ids := [name for name in unused if has_subject_name(name) and arrays[name].shape == blocks.shape[:1]]:
                spare.append(TableValues(from_arrays(str(path), {name: arrays[name] for name in ids}), ReadOptions()))
            parts.append(channels_first(blocks))
            if (parts[-1].shape[1:], blocks.dtype == np.uint8) != (parts[0].shape[1:], parts[0].dtype == np.uint8):
                kinds = [f"{part.dtype} of shape {part.shape[1:]}" for part in (parts[-1], parts[0])]
                raise InputError(f"{path}: its rows are {kinds[0]}, but those of {paths[0]} are {kinds[1]}")
            if labels is None:
                raise InputError(f"{path}: it has no array named {self.target!r}")
            files.append(labels)
        fields, kept = self.read_labels(files)
        fields["notes"] += notes
        if self.subject is None and len(spare) == len(paths):
            fields["spare_columns"] = [column.take(kept) for column in read_spare(spare, spare[0].table.names)]
        return ArrayDataSet(blocks=np.concatenate(parts)[kept], **fields)


def split_arrays(
    source: str, arrays: dict[str, NDArray[Any]], label_names: Collection[str], must_be_finite: bool = True
) -> tuple[NDArray[Any], TableValues | None]:
    """The inputs, and those of the labels that are there."""
    labels = {name: values for name, values in arrays.items() if key_of(name) in map(key_of, label_names)}
    others = [name for name, values in arrays.items() if name not in labels and values.ndim > 1]
    names = [name for name in others if key_of(name) == "x"] or others
    if len(names) != 1:
        raise InputError(f"{source}: name the array of the inputs x; it has {', '.join(arrays) or 'none'}")
    blocks = arrays[names[0]]
    if blocks.dtype.kind not in "buif" or not blocks.size:
        raise InputError(f"{source}: the array {names[0]!r} holds no real numbers")
    if must_be_finite and not (is_finite := np.isfinite(blocks).reshape(len(blocks), -1).all(axis=1)).all():
        raise InputError(f"{source}: row {is_finite.argmin() + 1} of {names[0]!r} has a NaN or an infinity")
    for name, values in labels.items():
        if values.shape[:1] != blocks.shape[:1] or values.size != len(blocks):
            raise InputError(
                f"{source}: {name!r} has shape {values.shape}, and needs a value for each of {len(blocks)} rows"
            )
    return blocks, TableValues(from_arrays(source, labels), ReadOptions()) if labels else None


def has_blocks(path: Path, dropped: Collection[str] = ()) -> bool:
    """Whether it is an .npz file with an array that no table could hold, and that is not `dropped`."""
    with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                is_old = np.lib.format.read_magic(file) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
                if len(header(file)[0]) > 2 and key_of(name.removesuffix(".npy")) not in map(key_of, dropped):
                    return True
    return False


def channels_first(blocks: NDArray[Any]) -> NDArray[Any]:
    if blocks.ndim == 3 and blocks.dtype == np.uint8:
        return blocks[:, None]
    is_last = blocks.ndim == 4 and blocks.shape[3] in (1, 3) and blocks.shape[1] > 4
    return blocks.transpose(0, 3, 1, 2) if is_last else blocks


def as_inputs(blocks: NDArray[Any]) -> Tensor:
    """Bytes are pixels, and go from -1 to 1. Other numbers stay as they are."""
    inputs = torch.from_numpy(np.array(blocks, np.float32, order="C")).to(torch.get_default_dtype())
    return inputs.div_(127.5).sub_(1) if blocks.dtype == np.uint8 else inputs

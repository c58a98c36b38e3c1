"""From columns to a model's inputs. What is learned from the training rows is kept as plain numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftsweep.core.models.text_architecture import TextArchitecture
from shiftsweep.sweeps.data.columns import Column, Rows
from shiftsweep.sweeps.data.reading.text import key_of
from shiftsweep.sweeps.data.reading.values import Kind
from shiftsweep.sweeps.data.texts.ngrams import weigh_ngrams, word_column

MAX_CATEGORIES = 64
# In standard deviations. A wild value at a new site must not overflow.
CLIP = 100.0
_CYCLES_IN_DAYS = (365.2425, 7.0, 1.0)


@dataclass(frozen=True)
class ColumnEncoder:
    """A number or a date becomes (its value, or else `fill`, − `mean`) × `factor`, and perhaps a flag for
    being missing. A category becomes a flag for each of `levels`, where the empty one is a missing value.
    Beyond its `limits`, a date's trend stays as it is at them. With `whole_days`, its time is ignored.
    A text becomes the weights of the n-grams in `levels`, each of which has its `factor`. With a `tokenizer` it
    becomes that many `token_ids`. With a `mean` it comes as a frozen backbone's features, which are scaled as numbers.
    """

    name: str
    kind: Kind
    fill: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    factor: tuple[float, ...] = ()
    flags_missing: bool = False
    levels: tuple[str, ...] = ()
    limits: tuple[float, ...] = ()
    whole_days: bool = False
    tokenizer: TextArchitecture | None = None
    token_ids: int = 0

    @property
    def width(self) -> int:
        if self.kind == "text" and not self.levels:
            return self.token_ids or len(self.mean) or 1
        return max(1, len(self.levels)) if self.kind in ("category", "text") else len(self.mean) + self.flags_missing

    @property
    def has_ngrams(self) -> bool:
        return self.kind == "text" and bool(self.levels)

    @property
    def columns(self) -> dict[str, int]:
        """What a column mask can keep or drop of it, with the number of inputs that each has become."""
        return {word_column(self.name, gram): 1 for gram in self.levels} if self.has_ngrams else {self.name: self.width}

    @property
    def has_effect(self) -> bool:
        """Not if the training rows had no value, or always the same number."""
        return bool(self.levels) or any(self.factor) or self.flags_missing or bool(self.token_ids)

    def encode(self, column: Column) -> NDArray[Any]:
        if self.tokenizer:
            places, rows = np.unique(column.values, return_inverse=True)
            ids = self.tokenizer.tokenize([column.levels[at] if at >= 0 else None for at in places], self.token_ids)
            return ids.numpy()[rows]
        if self.kind == "text" and self.mean:
            features: NDArray[Any] = np.nan_to_num((column.values - self.mean) * self.factor)
            return features.clip(-CLIP, CLIP)
        if self.kind == "text":
            return weigh_ngrams(column, self.levels, self.factor)
        if self.kind == "category":
            known = {level: place for place, level in enumerate(self.levels)}
            places = np.array([known.get(key_of(level), -1) for level in [*column.levels, ""]])
            flags: NDArray[Any] = places[column.values][:, None] == np.arange(self.width)
            return flags
        values = _expanded(replace(column, values=np.floor(column.values)) if self.whole_days else column)
        if self.limits:
            values[:, 0] = values[:, 0].clip(self.limits[0], self.limits[1])
        scaled = ((np.where(np.isnan(values), self.fill, values) - self.mean) * self.factor).clip(-CLIP, CLIP)
        return np.column_stack([scaled, column.is_missing]) if self.flags_missing else scaled


def fit_encoder(column: Column) -> ColumnEncoder:
    """`column` has the training rows alone. scikit-learn's encoders give the same, but take a second to import."""
    if column.kind == "category":
        codes, counts = np.unique(column.values, return_counts=True)
        counts[counts.argsort(kind="stable")[: 1 - MAX_CATEGORIES]] = 0
        common = codes[counts > 1]
        return ColumnEncoder(
            column.name, "category", levels=tuple(key_of(column.levels[c]) if c >= 0 else "" for c in common)
        )
    values = _expanded(column)
    medians = np.zeros(values.shape[1]) if column.is_missing.all() else np.median(values[~column.is_missing], axis=0)
    filled = np.where(np.isnan(values), medians, values)
    means, deviations = _moments(filled)
    # Nothing was learned of a column that is constant in training, so other values must have no effect.
    factor = np.where(np.ptp(filled, axis=0) > 0, 1 / deviations, 0.0)
    fill, mean, factors = (tuple(array.tolist()) for array in (medians, means, factor))
    return ColumnEncoder(
        column.name, column.kind, fill, mean, factors, flags_missing=bool(0 < column.is_missing.mean() < 1)
    )


def _moments(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The means and standard deviations, in two passes. A deviation that rounding could account for is given as 1."""
    count, eps = len(values), np.finfo(np.float64).eps
    means = values.sum(axis=0) / count
    centred = values - means
    variances = ((centred**2).sum(axis=0) - centred.sum(axis=0) ** 2 / count) / count
    is_constant = variances <= count * eps * variances + (count * means * eps) ** 2
    return means, np.sqrt(np.where(is_constant, 1.0, variances))


def encode_rows(codings: Sequence[ColumnEncoder], columns: Mapping[str, Column], rows: Rows) -> Tensor:
    """`columns` are by key."""
    inputs, start = np.empty((len(rows), sum(encoder.width for encoder in codings)), np.float32), 0
    for encoder in codings:
        inputs[:, start : start + encoder.width] = encoder.encode(columns[key_of(encoder.name)].take(rows))
        start += encoder.width
    return torch.from_numpy(inputs).to(torch.get_default_dtype())


def cycles_of(kind: Kind) -> tuple[float, ...]:
    """A date is a trend, and a place on the circles of the year, the week and the day. A time has only the last."""
    return _CYCLES_IN_DAYS if kind == "date" else _CYCLES_IN_DAYS[-1:] if kind == "time" else ()


def _expanded(column: Column) -> NDArray[np.float64]:
    turns = [2 * np.pi * (column.values % cycle) / cycle for cycle in cycles_of(column.kind)]
    return np.column_stack([column.values, *(wave(turn).round(12) for turn in turns for wave in (np.sin, np.cos))])

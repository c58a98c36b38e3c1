"""Warnings that new rows lie outside what training saw."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.preprocessing import ColumnEncoder
from shiftsweep.sweeps.data.reading.text import key_of, quoted
from shiftsweep.sweeps.deploy.training_summary import Ellipsoid, TrainingSummary

# In standard deviations of the training rows.
_FAR_AWAY = 10
# Rows like those of training overstep their range too, but by little and seldom.
_MARGIN, _MIN_SHARE = 0.1, 0.01
# One in a hundred of the training rows is outside their ellipsoid.
_MIN_UNUSUAL_SHARE, _MIN_UNUSUAL_ROWS = 0.1, 5


def describe_novelty(
    codings: Sequence[ColumnEncoder], columns: Mapping[str, Column], training: TrainingSummary
) -> list[str]:
    """`columns` are by key."""
    ranges = training.ranges
    warnings = [text for c in codings for text in _in_column(c, columns[key_of(c.name)], ranges.get(c.name))]
    if training.ellipsoid:
        warnings += _in_combination(training.ellipsoid, columns, ranges)
    return warnings


def describe_novel_arrays(inputs: Tensor, training: TrainingSummary) -> list[str]:
    if not training.array_range:
        return []
    flags = _is_outside(inputs.flatten(1).numpy(), training.array_range).any(axis=1)
    if flags.mean() < _MIN_SHARE:
        return []
    return [f"{int(flags.sum()):,} of the rows have values outside the range of training; check their scale"]


def _is_outside(values: NDArray[Any], ends: Sequence[float]) -> NDArray[np.bool_]:
    margin = _MARGIN * (ends[1] - ends[0])
    return (values < ends[0] - margin) | (values > ends[1] + margin)


def _in_column(encoder: ColumnEncoder, column: Column, ends: Sequence[float] | None) -> Iterator[str]:
    name, values = quoted(encoder.name), column.values[~column.is_missing]
    if not len(values):
        yield f"{name} has no value in any row"
        return
    knows_gaps = "" in encoder.levels if encoder.kind == "category" else encoder.flags_missing
    if not knows_gaps and column.is_missing.mean() >= _MIN_SHARE:
        yield f"{name} is missing in {int(column.is_missing.sum()):,} of the rows, which the model has not learned"
    if encoder.kind == "category":
        new = [place for place, level in enumerate(column.levels) if key_of(level) not in encoder.levels]
        if count := int(np.isin(values, new).sum()):
            yield f"{name} is new or rare to the model in {count:,} of the rows, as in {quoted(column.levels[new[0]])}"
        return
    is_far = np.abs(values - encoder.mean[0]) * encoder.factor[0] > _FAR_AWAY
    is_outside = _is_outside(values, ends) if ends else is_far
    seen = " to ".join(map(column.describe, ends or ()))
    if count := int((is_far & is_outside).sum()):
        known = f" ({seen})" if seen else ""
        yield f"{name} is far from its training values{known} in {count:,} of the rows; check its unit"
    if is_outside.sum() > count and is_outside.mean() >= _MIN_SHARE:
        outside, example = int(is_outside.sum()), column.describe(values[is_outside][0])
        yield f"{name} is outside its training range of {seen} in {outside:,} of the rows, as in {example}"


def _in_combination(
    ellipsoid: Ellipsoid, columns: Mapping[str, Column], ranges: Mapping[str, Sequence[float]]
) -> Iterator[str]:
    """Of the rows whose single values are all usual."""
    parts = {name: columns[key_of(name)].values for name in ellipsoid.names}
    is_usual = ~np.any([np.isnan(values) | _is_outside(values, ranges[name]) for name, values in parts.items()], axis=0)
    count = int((ellipsoid.distances(np.column_stack(list(parts.values()))[is_usual]) > ellipsoid.limit).sum())
    if count >= max(_MIN_UNUSUAL_ROWS, _MIN_UNUSUAL_SHARE * len(is_usual)):
        yield (
            f"{count:,} of the {len(is_usual):,} rows combine their numbers in a way that is outside 99% of the "
            "training rows, though each number is within its range"
        )

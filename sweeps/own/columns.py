"""A column over all files, with one kind."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftsweep.errors import InputError
from shiftsweep.sweeps.own.reading.text import MISSING, key_of, natural_order, quoted
from shiftsweep.sweeps.own.reading.values import Kind, TableValues, Words

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Column:
    """`values` are numbers, days since 1970, or places in `levels`. A missing one is NaN, or the place -1."""

    name: str
    kind: Kind
    values: NDArray[Any]
    levels: list[str] = field(default_factory=list)

    @property
    def is_missing(self) -> NDArray[np.bool_]:
        flags: NDArray[np.bool_] = self.values < 0 if self.kind == "category" else np.isnan(self.values)
        return flags

    def take(self, rows: Rows | NDArray[np.bool_]) -> "Column":
        return replace(self, values=self.values[rows])


def read_column(
    files: Sequence[TableValues], key: str, kind: Kind | None = None, missing: frozenset[str] = MISSING
) -> Column:
    name, kind = files[0].table.names[key], kind or _common_kind(files, key)
    if kind == "category":
        return categories(name, [file.words(key, missing) for file in files])
    return Column(name, kind, np.concatenate([f.numbers(key) if kind == "number" else f.days(key) for f in files]))


def categories(name: str, parts: Sequence[Words]) -> Column:
    """Spellings that differ in letter case or spacing are one level, which takes the commonest of them."""
    counts: Counter[str] = Counter()
    for part in parts:
        for spelling, count in zip(part.spellings, np.bincount(part.codes).tolist(), strict=True):
            counts[spelling] += count
    keys = {spelling: key_of(spelling) for spelling in counts if spelling}
    shown = {keys[spelling]: spelling for spelling in sorted(keys, key=lambda text: (counts[text], text))}
    places = {key: place for place, key in enumerate(sorted(shown, key=natural_order))}
    codes = [np.array([places[keys[text]] if text else -1 for text in part.spellings])[part.codes] for part in parts]
    return Column(name, "category", np.concatenate(codes), [shown[key] for key in places])


def _common_kind(files: Sequence[TableValues], key: str) -> Kind:
    sources = {kind: file.table.source for file in files if (kind := file.kind(key))}
    if len(sources) > 1:
        found = " but ".join(f"a {kind} in {source}" for kind, source in sources.items())
        name = quoted(files[0].table.names[key])
        raise InputError(f"the column {name} is {found}; make them agree, or give it as --categorical or --drop")
    return next(iter(sources), "number")

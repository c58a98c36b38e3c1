"""A column over all files, with one kind."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftsweep.errors import InputError
from shiftsweep.sweeps.data.reading.problems import Problems
from shiftsweep.sweeps.data.reading.text import MISSING, clean, key_of, natural_order, quoted
from shiftsweep.sweeps.data.reading.values import Kind, TableValues, Words
from shiftsweep.wording import amount

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Column:
    """`values` are numbers, days since 1970, fractions of a day, or places in `levels`.

    A missing one is NaN, or the place -1. The levels of free text are its distinct texts, in their own letter case.
    """

    name: str
    kind: Kind
    values: NDArray[Any]
    levels: list[str] = field(default_factory=list)
    # An example of two spellings that were taken as one level.
    merged: tuple[str, ...] = ()
    # How the files wrote it, for a program that must take the same cells.
    written: tuple[str, ...] = ()
    is_percent: bool = False
    # Its numbers say whether a text has some word.
    is_word: bool = False

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "text")

    @property
    def is_missing(self) -> NDArray[np.bool_]:
        return self.values < 0 if self.has_levels else np.isnan(self.values)

    def describe(self, value: float) -> str:
        """One number, date or time of this column."""
        if self.kind == "date":
            return str(np.datetime64(int(value // 1), "D"))
        if self.kind == "time":
            return "{:02d}:{:02d}".format(*divmod(round(value * 24 * 60), 60))
        return amount(value, 6, separator="")

    def take(self, rows: Rows | NDArray[np.bool_]) -> "Column":
        return replace(self, values=self.values[rows])


def read_column(
    files: Sequence[TableValues],
    key: str,
    kind: Kind | None = None,
    missing: frozenset[str] = MISSING,
    in_utc: bool = True,
) -> Column:
    name, kind = files[0].table.names[key], kind or _common_kind(files, key)
    if kind == "category":
        written = tuple(text for file in files for text in file.texts(key))
        return replace(categories(name, [file.words(key, missing) for file in files]), written=written)
    if kind == "text":
        return _texts(name, [file.words(key, missing, clean) for file in files])
    readers: dict[Kind, Callable[[TableValues, str], NDArray[np.float64]]] = {
        "number": TableValues.numbers,
        "date": partial(TableValues.days, in_utc=in_utc),
        "time": TableValues.times,
    }
    parts, problems = [], Problems()
    for file in files:
        with problems.noting():
            parts.append(readers[kind](file, key))
    problems.check()
    if kind == "number":
        _check_units(files, key)
    is_percent = kind == "number" and any("%" in file.units(key) for file in files)
    return Column(name, kind, np.concatenate(parts), is_percent=is_percent)


def _check_units(files: Sequence[TableValues], key: str) -> None:
    """A workbook shows a currency without storing it, so plain numbers go with any one of those."""
    sources = {unit: file.table.source for file in files if file.kind(key) for unit in file.units(key) or ["no unit"]}
    if len(sources.keys() - ({"no unit"} if "%" not in sources else set())) > 1:
        found = " but ".join(f"{unit} in {source}" for unit, source in sources.items())
        raise InputError(f"the column {quoted(files[0].table.names[key])} has {found}; give it one unit")


def categories(name: str, parts: Sequence[Words], key_of: Callable[[str], str] = key_of) -> Column:
    """Spellings that differ in letter case or spacing are one level, which takes the commonest of them."""
    counts: Counter[str] = Counter()
    for part in parts:
        for spelling, count in zip(part.spellings, np.bincount(part.codes).tolist(), strict=True):
            counts[spelling] += count
    keys = {spelling: key_of(spelling) for spelling in counts if spelling}
    shown = {keys[spelling]: spelling for spelling in sorted(keys, key=lambda text: (counts[text], text))}
    places = {key: place for place, key in enumerate(sorted(shown, key=natural_order))}
    codes = [np.array([places[keys[text]] if text else -1 for text in part.spellings])[part.codes] for part in parts]
    merged = next(((spelling, shown[key]) for spelling, key in keys.items() if spelling != shown[key]), ())
    return Column(name, "category", np.concatenate(codes), [shown[key] for key in places], merged)


def _texts(name: str, parts: Sequence[Words]) -> Column:
    levels = sorted({text for part in parts for text in part.spellings if text})
    places = {text: place for place, text in enumerate(levels)}
    codes = [np.array([places.get(text, -1) for text in part.spellings])[part.codes] for part in parts]
    return Column(name, "text", np.concatenate(codes), levels)


def _common_kind(files: Sequence[TableValues], key: str) -> Kind:
    sources = {kind: file.table.source for file in files if (kind := file.kind(key))}
    if len(sources) > 1:
        # One site's export may have lost the format of its dates, or have a dot in its times.
        if len(meant := {file.hidden_kind(key) or file.kind(key) for file in files} - {None}) == 1:
            return meant.pop() or "number"
        found = " but ".join(f"a {kind} in {source}" for kind, source in sources.items())
        name = quoted(files[0].table.names[key])
        raise InputError(f"the column {name} is {found}; make them agree, or give it as --categorical or --drop")
    return next(iter(sources), "number")

"""A file's cells, under the names of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown
from shiftsweep.sweeps.data.reading.text import key_of, quoted, tidy

MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 20_000
MAX_ROWS = 20_000_000

Texts = pd.Series


@dataclass
class RawTable:
    """`cells` and `names` are by the columns' keys. `lines` numbers each row as an editor would.

    The cells are text, or have the types that their file gave them.

    `point` says how far to trust that a point is the decimal mark: a Parquet file's numbers have no
    other, and a file that is split by semicolons or tabs may well use it for thousands.
    `typed_as_text` are the columns of a typed file that hold text, where that certainty is gone.
    `faults` name the rows that could not be read, and `left_out` has the cause for each by its line, unless they are
    very many. `copies` are the further columns under a name.
    `unreadable` says why a column has no plain values, which is a fault only if that column is used.
    """

    source: str
    lines: NDArray[np.int64]
    unit: str = "row"
    point: str = "certain"
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    left_out: dict[int, str] = field(default_factory=dict)
    typed_as_text: set[str] = field(default_factory=set)
    copies: dict[str, list[str]] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    cells: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)

    def fill(self, names: Sequence[str], columns: Sequence[pa.ChunkedArray]) -> "RawTable":
        check_size(self.source, len(self.lines), len(names))
        if not len(self.lines):
            raise InputError("\n".join(self.faults) or f"{self.source}: it has no rows")
        taken = set(map(key_of, names))
        for number, (given, cells) in enumerate(zip(names, columns, strict=True), start=1):
            is_unnamed = not tidy(given) or given.startswith(("Unnamed: ", "__index_level_"))
            if is_unnamed and key_of(given) not in self.unreadable and (texts := _as_text(cells)) is not None:
                if (texts == "").all():
                    continue
                if number == 1 and _counts_rows(texts):
                    self.notes.append("its first column has no name and numbers the rows, so it is left out")
                    continue
            name = tidy(given) or f"column {number}"
            if (key := key_of(name)) in self.cells:
                name = next(new for copy in count(2) if key_of(new := f"{name} ({copy})") not in taken)
                taken.add(key_of(name))
                self.copies.setdefault(key, []).append(key_of(name))
                self.notes.append(f"it has a further column {quoted(self.names[key])}, which is named {quoted(name)}")
            self.cells[key_of(name)], self.names[key_of(name)] = cells, name
        return self

    def texts(self, key: str) -> Texts:
        if key in self.unreadable or (texts := _as_text(self.cells[key])) is None:
            cause = self.unreadable.get(key) or f"it holds {self.cells[key].type}, and not plain values"
            raise InputError(f"{self.source}, column {self.names[key]!r}: {cause}; --drop leaves an input out")
        return texts

    def trust_in_point(self, key: str) -> str:
        return "likely" if key in self.typed_as_text else self.point

    def where(self, row: int, key: str) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}, column {quoted(self.names[key])}"

    def require(self, name: str) -> str:
        if key_of(name) not in self.cells:
            raise InputError(f"{self.source}: {describe_unknown('column', name, list(self.names.values())[:500])}")
        if not all(self.texts(copy).equals(self.texts(key_of(name))) for copy in self.copies.get(key_of(name), ())):
            raise InputError(f"{self.source}: two columns are named {quoted(name)} and they differ; rename one")
        return key_of(name)


def check_size(source: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise InputError(f"{source}: a table may have at most {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns")


def _as_text(cells: pa.ChunkedArray) -> Texts | None:
    try:
        return pd.Series(cells.cast(pa.large_string()).fill_null(""), dtype="string[pyarrow]").str.strip()
    except pa.ArrowException:
        return None


def _counts_rows(cells: Texts) -> bool:
    """As pandas and R write their index, perhaps after a filter or a shuffle."""
    return bool(cells.str.fullmatch(r"\d+").all()) and cells.is_unique

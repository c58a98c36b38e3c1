"""Values that programs write in several ways: truth values, and times with or without a zone."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shiftsweep.sweeps.data.reading.dates import read_offsets
from shiftsweep.sweeps.data.reading.raw_table import RawTable
from shiftsweep.sweeps.data.reading.text import MISSING, key_of
from shiftsweep.sweeps.data.reading.values import TableValues

# How false and true are written.
Truths = tuple[str, str]

_PAIRS: tuple[Truths, ...] = (("false", "true"), ("no", "yes"), ("0", "1"), ("n", "y"), ("f", "t"))
TRUTH_WORDS = {word: place for pair in _PAIRS for place, word in enumerate(pair)}
_HEAD_ROWS, _MAX_SPELLINGS = 200, 30


def truths_among(levels: Collection[str]) -> Truths | None:
    """Beside other levels only whole words count, since `N` may be north and `1` a grade."""
    keys = set(map(key_of, levels))
    pairs = [pair for pair in _PAIRS if keys & set(pair)]
    return pairs[0] if len(pairs) == 1 and (keys == set(pairs[0]) or len(pairs[0][0]) > 1) else None


def respell(table: RawTable, key: str, truths: Truths) -> pa.ChunkedArray:
    """The column's cells, with each truth value written as in `truths`."""
    texts = table.texts(key)
    words = {text: TRUTH_WORDS.get(key_of(text)) for text in texts.unique()}
    changes = {text: truths[place] for text, place in words.items() if place is not None and key_of(text) not in truths}
    return pa.chunked_array([pa.array(texts.replace(changes))]) if changes else table.cells[key]


def find_mixed_truths(files: Sequence[TableValues], key: str) -> Truths | None:
    """One spelling for a column of truth values that has several."""
    heads = [file.table.cells[key][:_HEAD_ROWS] for file in files]
    if all(pa.types.is_integer(head.type) or pa.types.is_floating(head.type) for head in heads):
        return None
    if any(pa.types.is_nested(head.type) or len(head.unique()) > _MAX_SPELLINGS for head in heads):
        return None
    found: set[Truths] = set()
    for file in files:
        words = set(map(key_of, file.words(key, MISSING).spellings)) - {""}
        pairs = [pair for pair in _PAIRS if words & set(pair)]
        # T, N and F are more likely three categories.
        has_stray_letter = len(pairs) > 1 and any(not words >= set(pair) for pair in pairs if len(pair[0]) == 1)
        if words - TRUTH_WORDS.keys() or has_stray_letter:
            return None
        found.update(pairs)
    return min(found, key=_PAIRS.index) if len(found) > 1 else None


def zone_offsets(table: RawTable, key: str) -> NDArray[np.float64]:
    """Each row's hours ahead of UTC, or NaN if it names no zone."""
    kind = table.cells[key].type
    if pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz):
        return np.full(len(table.lines), np.nan)
    return read_offsets(table.texts(key))

"""Lists of a user's names, for a sentence and for a flag."""

import csv
import io
import shlex
from collections.abc import Sequence

from shiftsweep.names import shorten

_MAX_NAMES, _MAX_HEADER = 6, 20


def join(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def list_names(names: Sequence[str]) -> str:
    hidden = len(names) - _MAX_NAMES
    return join([repr(shorten(name, 60)) for name in names[:_MAX_NAMES]] + [f"{hidden} more"] * (hidden > 0))


def as_headers(names: Sequence[str]) -> list[str]:
    """Long names lose the start that they share, so that cutting them leaves them distinct."""
    if max(map(len, names)) <= _MAX_HEADER:
        return list(names)
    shared = [*(len(set(letters)) == 1 for letters in zip(*names, strict=False)), False].index(False)
    return [shorten("…" * bool(shared) + name[shared:], _MAX_HEADER) for name in names]


def drop_flag(names: Sequence[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(names)
    return f"--drop {shlex.quote(line.getvalue())}"

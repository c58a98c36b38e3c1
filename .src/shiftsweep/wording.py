"""Counts, amounts and lists in a sentence."""

import math
import shlex
import textwrap
from collections.abc import Sequence

from shiftsweep.names import printable, short_names


def counted(number: int, noun: str) -> str:
    """As in `1 row` and `1,200 rows`."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def amount(value: float, digits: int = 4, sign: str = "", separator: str = ",") -> str:
    """To that many significant digits, but for the whole part. Only a value that no one could read gets an exponent.

    >>> [amount(value) for value in (63098.4, 0.5, 0.000012345, 3e-12)]
    ['63,098', '0.5', '0.00001234', '3e-12']
    """
    if not 1e-7 <= abs(value) < 1e15:
        return f"{value:{sign}z.{digits}g}"
    text = f"{value:{sign}{separator}.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def first_few(items: Sequence[str], most: int) -> list[str]:
    """The rest become one more item, such as `and 3 more`."""
    return [*items[:most], f"and {len(items) - most:,} more"] if len(items) > most else list(items)


def join_words(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def list_names(names: Sequence[str], most: int = 6) -> str:
    """A user's own names, each in quotation marks."""
    shown = [repr(name) for name in short_names(names[:most], 80)]
    return join_words([*shown, f"{len(names) - most:,} more"] if len(names) > most else shown)


def wrapped(line: str, width: int) -> str:
    """For a terminal. A user's text in it can neither act on that nor start a line of its own."""
    return textwrap.fill(printable(line), max(20, width), subsequent_indent="    ", break_on_hyphens=False)


def as_path(path: object) -> str:
    """As it is typed in a command, where it must not be taken for a flag."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def as_argument(cells: Sequence[str]) -> str:
    """As they are typed after a flag such as --drop."""
    escaped = ['"' + cell.replace('"', '""') + '"' if "," in cell or '"' in cell else cell for cell in cells]
    return shlex.quote(",".join(escaped))

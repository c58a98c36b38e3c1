"""Matching the names that people type against the ones that exist, and wording names and times for them."""

import difflib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

from shiftsweep.errors import SettingError

# It stands for the module in the name of an object that was passed from Python, and that cannot be imported.
LIVE = "<python>:"


def fold(name: str) -> str:
    """Reduce a name to what identifies it, so that `SparseIRM` and `sparse_irm` are one."""
    return name.strip().casefold().replace("_", "").replace("-", "")


def find_name(given: str, known: Iterable[str]) -> str | None:
    names = list(known)
    if given in names:
        return given
    return next((name for name in names if fold(name) == fold(given)), None)


def describe_unknown(kind: str, given: str, known: Iterable[str]) -> str:
    by_fold = {fold(name): name for name in known}
    near = difflib.get_close_matches(fold(given), by_fold, n=1)
    if near:
        return f"unknown {kind} {given!r}; did you mean {by_fold[near[0]]!r}?"
    return f"unknown {kind} {given!r}; choose from {', '.join(by_fold.values()) or 'nothing'}"


def require_name(key: str, kind: str, given: str, known: Iterable[str]) -> str:
    """Return the known spelling of `given`, or blame the setting `key`."""
    names = list(known)
    found = find_name(given, names)
    if found is None:
        raise SettingError(key, describe_unknown(kind, given, names))
    return found


def encodable(text: str) -> str:
    """A file's name may have bytes that are no UTF-8, which no page, table or figure can hold. They are spelled out."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)


def shorten(text: str, limit: int) -> str:
    text = encodable(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def text_width(text: str) -> int:
    """In Latin letters. An East Asian one is as wide as two."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def fitting_start(text: str, width: int) -> str:
    return text[: sum(end <= width for end in accumulate(map(text_width, text[:width])))]


def short_names(names: Iterable[str], width: int) -> list[str]:
    """Labels of at most that `text_width`, which differ wherever the names do.

    >>> short_names(["General Hospital, north wing", "General Hospital, south wing", "Clinic"], 18)
    ['Genera…north wing', 'Genera…south wing', 'Clinic']
    """
    given = [encodable(name) for name in names]
    ordered = sorted(set(given))
    labels = {}
    for at, name in enumerate(ordered):
        neighbours = [*ordered[max(0, at - 1) : at], *ordered[at + 1 : at + 2]]
        shared = max((len(os.path.commonprefix([name, other])) for other in neighbours), default=0)  # noqa: RUF071
        labels[name] = _cut_around(name, shared, width)
    if max(Counter(labels.values()).values(), default=0) > 1:  # They differ in several places, so they are numbered.
        for number, name in enumerate(dict.fromkeys(given), 1):
            labels[name] = f"{fitting_start(labels[name], width - len(str(number)) - 2)} #{number}"
    return [labels[name] for name in given]


def _cut_around(name: str, place: int, width: int) -> str:
    """The start of the name, and the word that has the letter at `place`."""

    def cut(text: str, room: int) -> str:
        return text if text_width(text) <= room else fitting_start(text, room - 1) + "…"

    if text_width(name) <= width or text_width(name[: place + 3]) < width:
        return cut(name, width)
    head = fitting_start(name, width // 3)
    room = width - text_width(head) - 1
    before = fitting_start(name[len(head) : place][::-1], max(room // 2, room - text_width(name[place:])))
    return f"{head}…{cut(name[place - len(re.split(r'[ ,/]', before)[0]) :] or before[::-1], room)}"


def describe_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02d} min"
    return f"{minutes} min {rest:02d} s" if minutes else f"{rest} s"


def printable(text: str) -> str:
    """Control characters would act on a terminal."""
    return "".join(letter for letter in text if letter.isprintable() or letter in "\n\t")

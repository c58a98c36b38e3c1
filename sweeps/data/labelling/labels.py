"""The target's column. Its classes are text, and keep the names that the files give them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from shiftsweep.errors import InputError
from shiftsweep.sweeps.data.columns import Column, categories, read_column
from shiftsweep.sweeps.data.reading.text import MISSING, MISSING_NUMBER, clean, key_of, loose_key, quoted, tidy
from shiftsweep.sweeps.data.reading.values import TableValues
from shiftsweep.sweeps.data.target import Target, TaskChoice, choose_target, has_classes

# Beyond this, a float cannot tell one whole number from the next.
_MAX_EXACT = 2**53
_WITH_ZERO_DECIMALS = re.compile(r"(-?\d+)[.,]00?")


def read_target(
    files: Sequence[TableValues],
    key: str,
    threshold: float | None,
    task: TaskChoice | None,
    as_text: bool,
    merge: bool,
    kept: NDArray[np.bool_] | None,
) -> tuple[Column, Target]:
    """The column has all rows, and the target the classes of those that are `kept`.

    `merge` joins the classes that `find_lookalikes` names.
    """
    try:
        labels = read_column(files, key, "category" if as_text else None)
    except InputError:
        if task != "classification" or threshold is not None:
            raise
        labels = read_as_written(files, key, MISSING_NUMBER)  # Codes such as V57 among 250.1 and 401.9.
    if labels.is_missing.all():
        raise InputError(f"the target {quoted(labels.name)} is empty in every row")
    if threshold is None and task != "regression":
        if labels.kind == "category" and _differ_in_zeros(files, key):
            labels = read_as_written(files, key, MISSING)
        elif labels.kind == "number" and _are_codes(files, key, labels, task):
            labels = read_as_written(files, key, MISSING_NUMBER)
    if merge and labels.kind == "category":
        labels = merge_lookalikes(labels)
    target = choose_target(labels.take(~labels.is_missing if kept is None else kept), threshold, task)
    return labels, _named_as_written(target, files, key, labels) if target.classes and threshold is None else target


def read_as_written(files: Sequence[TableValues], key: str, missing: frozenset[str]) -> Column:
    return categories(files[0].table.names[key], [file.words(key, missing, clean) for file in files], str.casefold)


def find_lookalikes(names: Iterable[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[loose_key(name)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def merge_lookalikes(column: Column) -> Column:
    """Each group takes its commonest spelling, among those that do not end in punctuation."""
    counts = dict(zip(column.levels, np.bincount(column.values + 1, minlength=len(column.levels) + 1)[1:], strict=True))
    names, merged = {level: level for level in column.levels}, column.merged
    for group in find_lookalikes(column.levels):
        chosen, other, *_ = sorted(group, key=lambda name: (not name[-1].isalnum(), -counts[name], len(name)))
        names, merged = names | dict.fromkeys(group, chosen), (other, chosen)
    levels = [level for level in column.levels if names[level] == level]
    places = {level: place for place, level in enumerate(levels)}
    moved = np.array([*(places[names[level]] for level in column.levels), -1])
    return replace(column, values=moved[column.values], levels=levels, merged=merged)


def _are_codes(files: Sequence[TableValues], key: str, labels: Column, task: TaskChoice | None) -> bool:
    """Whether reading them as numbers would join classes that one file tells apart."""
    if not has_classes(np.unique(labels.values[~labels.is_missing]), task):
        return False
    if np.nanmax(np.abs(labels.values)) >= _MAX_EXACT:
        return True
    by_file = np.split(labels.values, np.cumsum([len(file.table.lines) for file in files])[:-1])
    for file, values in zip(files, by_file, strict=True):
        words, is_given = file.words(key, MISSING_NUMBER), ~np.isnan(values)
        texts = {words.spellings[code].removesuffix(".").removeprefix("+") for code in np.unique(words.codes[is_given])}
        if len(texts) > len(np.unique(values[is_given])):
            return True
    return _differ_in_zeros(files, key)


def _differ_in_zeros(files: Sequence[TableValues], key: str) -> bool:
    """A program may write 1 as 1.0, but only a code has both 250.0 and 250.00."""
    for file in files:
        spellings = set(filter(_WITH_ZERO_DECIMALS.fullmatch, file.words(key, spell=clean).spellings))
        if len(set(map(tidy, spellings))) < len(spellings):
            return True
    return False


def _named_as_written(target: Target, files: Sequence[TableValues], key: str, labels: Column) -> Target:
    """Each class takes its commonest spelling. Where all are whole numbers, `1.0` is `1`."""
    written = read_as_written(files, key, MISSING if labels.kind == "category" else MISSING_NUMBER)
    is_given = ~labels.is_missing & ~written.is_missing
    pairs = Counter(zip(target.code(labels)[is_given].tolist(), written.values[is_given].tolist(), strict=True))
    commonest = {place: written.levels[level] for (place, level), _ in pairs.most_common()[::-1]}
    names = [commonest.get(place, plain) for place, plain in enumerate(target.classes)]
    if not any(re.search(r"\d[.,]\d", tidy(name)) for name in names):
        names = list(map(tidy, names))
    names = [
        plain
        if name.casefold() == plain.casefold() or not (target.is_numeric or key_of(name) == key_of(plain))
        else name
        for name, plain in zip(names, target.classes, strict=True)
    ]
    if names == list(target.classes) or len(set(names)) < len(names):
        return target
    return replace(target, classes=tuple(names), plain_classes=target.classes)

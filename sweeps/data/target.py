"""What is to be predicted, and how a column's values become the task's targets."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shiftsweep.core.tasks import Task
from shiftsweep.errors import InputError
from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.reading.text import key_of, loose_key, quoted
from shiftsweep.wording import amount

TaskChoice = Literal["classification", "regression"]

MAX_CLASSES = 1000
# Whole numbers with no more distinct values than this are taken as classes.
MAX_GUESSED_CLASSES = 20


@dataclass(frozen=True)
class Target:
    """A regression has no `classes`, and its model predicts (value − `centre`) / `unit`.

    Where classes are written otherwise than their values are, as 01 for 1, `plain_classes` are the values.
    """

    name: str
    classes: tuple[str, ...] = ()
    threshold: float | None = None
    is_numeric: bool = True
    centre: float = 0.0
    unit: float = 1.0
    plain_classes: tuple[str, ...] = ()

    @property
    def task(self) -> Task:
        if not self.classes:
            return Task("regression", 1, self.unit)
        return Task("binary") if len(self.classes) == 2 else Task("multiclass", len(self.classes))

    def describe(self) -> str:
        if self.threshold is not None:
            return f"{self.name} > {amount(self.threshold, 6)} (class 1) or not (class 0)"
        return f"{self.name}, in {len(self.classes)} classes" if self.classes else f"{self.name}, a regression"

    def code(self, column: Column) -> NDArray[Any]:
        """The class of each row, which is -1 if it is missing or unknown, or its scaled value."""
        if not self.classes:
            return np.asarray((column.values - self.centre) / self.unit)
        if self.threshold is not None:
            return np.where(column.is_missing, -1, column.values > self.threshold)
        distinct, inverse = np.unique(column.values, return_inverse=True)
        names = [_name(column, value) for value in distinct.tolist()]
        found: list[int] = [-1] * len(names)
        # From the loosest match to the strictest. New rows may write `high.` for `high`.
        for key in (loose_key, key_of, str.casefold):
            keys = [key(name) for name in self.plain_classes or self.classes]
            counts = Counter(keys)
            places = {text: place for place, text in enumerate(keys) if counts[text] == 1}
            found = [places.get(key(name), place) for name, place in zip(names, found, strict=True)]
        codes: NDArray[Any] = np.array(found)[inverse]
        return codes


def has_classes(distinct: NDArray[np.float64], task: TaskChoice | None) -> bool:
    """Whether a target of these numbers is taken as classes."""
    is_few = len(distinct) == 2 or (len(distinct) <= MAX_GUESSED_CLASSES and not (distinct % 1).any())
    return is_few if task is None else task == "classification"


def choose_target(column: Column, threshold: float | None, task: TaskChoice | None) -> Target:
    """`column` has no missing value."""
    name, distinct = quoted(column.name), np.unique(column.values)
    if column.kind in ("date", "time"):
        raise InputError(f"the target {name} holds {column.kind}s; turn them into a number, such as days since a start")
    if column.kind == "category" and (threshold is not None or task == "regression"):
        raise InputError(f"the target {name} holds text such as {quoted(column.levels[0])}, so it can only be classes")
    if len(distinct) == 1:
        aside = ", letter case aside" if column.merged else ""
        raise InputError(f"the target {name} is {_name(column, distinct[0].item())} in every row{aside}")
    if threshold is not None:
        if not distinct[0] <= threshold < distinct[-1]:
            raise InputError(
                f"--threshold {threshold:g} leaves one class: {name} runs from {distinct[0]:g} to {distinct[-1]:g}"
            )
        return Target(column.name, ("0", "1"), threshold)
    if column.kind == "number" and not has_classes(distinct, task):
        return Target(column.name)
    if len(distinct) > min(MAX_CLASSES, max(MAX_GUESSED_CLASSES, len(column.values) // 2)):
        raise InputError(
            f"the target {name} has {len(distinct):,} distinct values in {len(column.values):,} rows, such as "
            f"{quoted(_name(column, distinct[0].item()))}; classes may number {MAX_CLASSES:,}, and half of the rows"
        )
    classes = tuple(_name(column, value) for value in distinct.tolist())
    return Target(column.name, classes, is_numeric=column.kind == "number")


def _name(column: Column, value: float) -> str:
    if column.kind == "category":
        return column.levels[int(value)] if value >= 0 else ""
    return str(int(value)) if value % 1 == 0 else repr(value)

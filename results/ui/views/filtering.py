"""The filter of the table of trials. A name may be spelled as in the table, in a spec or in the manual."""

import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from shiftsweep.names import describe_unknown, fold
from shiftsweep.results.analysis.cells import format_setting
from shiftsweep.results.analysis.trial_facts import TrialFacts
from shiftsweep.results.store.records import Plan
from shiftsweep.results.ui.views.visit import Visit
from shiftsweep.wording import list_names

_MAX_TERMS, _MAX_WORDS = 20, 20
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SECONDS = {"h": 3600, "min": 60, "s": 1}
_DURATION = r"(?:\d+ ?(?:h|min|s)\b ?)+"
_TERM = re.compile(rf'\s*(?:([^\s<>=!"]+)\s*([<>!=]=|[<>=])\s*)?("[^"]*"?|{_DURATION}|\S*)')


def _setting_text(value: Any) -> str:
    return format_setting(float(f"{value:.3g}") if isinstance(value, float) and not value.is_integer() else value)


@dataclass(frozen=True)
class Column:
    """One that `is_list` has several names in a cell."""

    value: Callable[[TrialFacts], Any]
    text: Callable[[Any], str] = _setting_text
    is_list: bool = False

    @classmethod
    def of_setting(cls, plan: Plan, name: str) -> "Column":
        """A setting has a dotted name too."""
        if "." not in name:
            return cls(lambda trial: trial.settings.get(name))
        return cls(lambda trial: plan.columns.axis_values(trial.record.plan.config, [name]).get(name))

    def cell(self, trial: TrialFacts) -> str:
        return "" if (value := self.value(trial)) is None else self.text(value)

    def names(self, trial: TrialFacts) -> list[str]:
        text = self.cell(trial) or "none"
        return text.split(", ") if self.is_list else [text]


@dataclass(frozen=True)
class _Term:
    """With no `name`, it is a word to look for."""

    text: str
    name: str
    sign: str
    wanted: str
    column: Column | None


class Filter:
    def __init__(self, visit: Visit, columns: dict[str, Column], trials: list[TrialFacts]) -> None:
        self._visit, self._columns, self._trials = visit, columns, trials

    def apply(self, text: str) -> tuple[list[TrialFacts], list[str]]:
        """The trials that meet every term, and why a term is ignored or leaves none."""
        found, faults = self._trials, []
        for term in islice(self._terms(text), _MAX_TERMS):
            if term.name and term.column is None:
                faults.append(self._describe_unknown(term))
            elif term.wanted:
                before, found = found, self._meeting(term, found)
                if before and not found:
                    rest = f"Some trials meet {term.text!r}, but none that meets the terms before it."
                    faults.append(rest if self._meeting(term, self._trials) else self._describe_no_match(term))
        return found, faults

    def _terms(self, text: str) -> Iterator[_Term]:
        while text := text.lstrip():
            found = _TERM.match(text)
            assert found is not None
            name, sign, wanted = found.groups("")
            column, end = self._find_column(name) if name else None, found.end()
            if column and sign not in _ORDERS:  # A value may have spaces, as `timed out` has.
                known = {_folded(value) for trial in self._trials for value in column.names(trial)}
                for word in islice(re.finditer(r"\S+", text[found.end() :]), _MAX_WORDS):
                    if _folded(longer := text[found.start(3) : found.end() + word.end()]) in known:
                        wanted, end = longer, found.end() + word.end()
            elif name and not column and self._meeting(word_term := _word(text.split()[0]), self._trials):
                name, wanted, end = "", word_term.wanted, len(word_term.text)  # A user's own name may have a sign.
            yield _Term(text[:end].strip(), name, sign, wanted.strip('" '), column)
            text = text[end:]

    def _find_column(self, name: str) -> Column | None:
        plan = self._visit.plan
        if name in self._columns:
            return self._columns[name]
        for names, make in (
            (self._columns, self._columns.get),
            (self._settings(), lambda n: Column.of_setting(plan, n)),
        ):
            if found := next((known for known in names if fold(known) == fold(name)), None):
                return make(found)
        if fold(name) in ("trial", "trialid", "id"):
            return _ID
        is_dotted = any(plan.columns.axis_values(cell.config, [name.lower()]) for cell in plan.cells)
        return Column.of_setting(plan, name.lower()) if is_dotted else None

    def _settings(self) -> list[str]:
        return sorted(set().union(*(trial.settings for trial in self._visit.trials.values())))

    def _meeting(self, term: _Term, trials: list[TrialFacts]) -> list[TrialFacts]:
        if term.column is None:
            return [trial for trial in trials if self._mentions(trial, term.wanted)]
        return [trial for trial in trials if _meets(term.column, trial, term.sign, term.wanted)]

    def _mentions(self, trial: TrialFacts, word: str) -> bool:
        values, folded = (column.value(trial) for column in self._columns.values()), _folded(word)
        return trial.trial_id.startswith(word.lower()) or any(type(v) is str and folded in _folded(v) for v in values)

    def _describe_unknown(self, term: _Term) -> str:
        if fold(term.name) == "test" and not self._visit.shows_test:
            return f"{term.text!r} is ignored while test scores are hidden."
        hint = describe_unknown("column or setting", term.name, [*self._columns, *self._settings()])
        return f"{term.text!r} is ignored: {hint}" + ("" if hint.endswith("?") else ".")

    def _describe_no_match(self, term: _Term) -> str:
        if term.column is None:
            hint = "" if _number(term.wanted) is None else " To find a number, name its column, as in seed=1."
            return f"No name in the table has {term.wanted!r} in it, and no id begins so.{hint}"
        numbers = [value for trial in self._trials if _is_number(value := term.column.value(trial))]
        names = sorted({name for trial in self._trials for name in term.column.names(trial)})
        if numbers and _number(term.wanted) is None:
            cause = f"{term.name} holds numbers, and {term.wanted!r} is not one"
        elif numbers and (len(names) > 6 or term.sign in _ORDERS):
            cause = f"{term.name} goes from {term.column.text(min(numbers))} to {term.column.text(max(numbers))}"
        elif term.sign in _ORDERS:
            cause = f"{term.name} holds no numbers"
        else:
            cause = f"{term.name} has only {list_names(names)}"
        return f"No trial meets {term.text!r}: {cause}."


_ID = Column(lambda trial: trial.trial_id)


def _word(text: str) -> _Term:
    return _Term(text, "", "", text, None)


def _meets(column: Column, trial: TrialFacts, sign: str, wanted: str) -> bool:
    value = column.value(trial)
    if _is_number(value):
        if (number := _number(wanted)) is None:
            return sign == "!="
        # The table rounds, and what it shows must find its row.
        value = number if _number(column.text(value)) == number else value
        return _ORDERS[sign](value, number) if sign in _ORDERS else (value == number) != (sign == "!=")
    is_same = (
        value.startswith(wanted.lower()) if column is _ID else _folded(wanted) in map(_folded, column.names(trial))
    )
    return sign not in _ORDERS and is_same != (sign == "!=")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value == value


def _number(text: str) -> float | None:
    if re.fullmatch(_DURATION, text):
        return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+) ?(\w+)", text))
    try:
        return float(text.removesuffix("%").replace(",", ""))
    except ValueError:
        return None


def _folded(text: str) -> str:
    return fold("".join(text.split())).replace("null", "none")

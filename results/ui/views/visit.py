"""One request for a view. All that the user has chosen is in its address."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode

from starlette.requests import Request

from shiftsweep.results.analysis.cells import describe_trial
from shiftsweep.results.analysis.diagnoses import Cause
from shiftsweep.results.analysis.trial_facts import TrialFacts
from shiftsweep.results.report.status import Standing
from shiftsweep.results.store.curves import Key, Score, is_curve
from shiftsweep.results.store.records import Plan
from shiftsweep.results.ui.watching import LiveRun

_PAGE_ROWS = 50


class Page(NamedTuple):
    """Of a long table. They are numbered from 1."""

    number: int
    last: int
    rows: Sequence[Any]


@dataclass(frozen=True)
class Visit:
    run: LiveRun
    standing: Standing
    home: str
    request: Request

    @property
    def plan(self) -> Plan:
        return self.run.contents.plan

    @property
    def has_search(self) -> bool:
        return any(cell.study for cell in self.plan.cells)

    @property
    def score(self) -> Score:
        """The rule's own."""
        return self.plan.cells[0].selects_by(self.plan.rule)

    @property
    def test_score(self) -> Score:
        return self.plan.cells[0].headline

    @cached_property
    def shows_test(self) -> bool:
        """If not, no view puts a test score into its answer."""
        return not self.standing.hides_test or self.get("test") == "1"

    @cached_property
    def trials(self) -> dict[str, TrialFacts]:
        return self.run.unended() | self.run.ended

    def get(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def choice(self, name: str, known: Iterable[str]) -> str:
        """The first is the default."""
        options = list(known)
        return self.get(name) if self.get(name) in options else options[0]

    def page_of(self, rows: Sequence[Any]) -> Page:
        last = max(1, -(-len(rows) // _PAGE_ROWS))
        number = min(last, int(self.get("page"))) if re.fullmatch(r"[1-9][0-9]{0,6}", self.get("page")) else 1
        return Page(number, last, rows[(number - 1) * _PAGE_ROWS : number * _PAGE_ROWS])

    def link(self, path: str = "", **query: Any) -> str:
        """To another view of this run."""
        return self.home + path + _query({"test": self.get("test")} | query)

    def link_to_trials(self, cause: Cause) -> str:
        """Named by its first trial, so that the list takes in those that end later."""
        if len(cause.trial_ids) == 1:
            return self.link(f"trials/{cause.trial_ids[0]}")
        return self.link("trials", cause=cause.kind, like=cause.trial_ids[0])

    def changed(self, **query: Any) -> str:
        """To this view, with other choices."""
        given = self.request.query_params
        return _query({name: given.getlist(name) for name in given} | query) or "?"

    def shows(self, key: Key) -> bool:
        return is_curve(key) and (self.shows_test or key[0] != "test")

    def title_of(self, trial: TrialFacts) -> str:
        return describe_trial(trial.record.plan, self.plan)


def _query(values: dict[str, Any]) -> str:
    text = urlencode({name: value for name, value in values.items() if value}, doseq=True)
    return text and f"?{text}"

"""A run that is read again when a page asks, and keeps what it has worked out about each finished trial."""

import itertools
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from shiftsweep.errors import InputError
from shiftsweep.results.analysis.cells import CellResults, Owners, gather_cells
from shiftsweep.results.analysis.diagnoses import Cause, Diagnosis, find_causes
from shiftsweep.results.analysis.search.objective import Outcome, judge
from shiftsweep.results.analysis.selection import needs_folds
from shiftsweep.results.analysis.summary import CellSummary
from shiftsweep.results.analysis.trial_facts import TrialFacts, gather_facts
from shiftsweep.results.report.run import Run, load
from shiftsweep.results.report.status import Standing, find_standing
from shiftsweep.results.store.following import FollowedStore
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.results.store.records import FAILURES, Contents, DataFacts, Proposal, Study, TrialRecord

_FRESH_SECONDS = 0.5
# Shared, so that a run which is dropped from memory and read again repeats none.
_VERSIONS = itertools.count(1)


class LiveRun(Run):
    """`known` is shared with the earlier states of the same plan. Its keys say what each value was worked out from."""

    def __init__(self, contents: Contents, folder: PathOrUri, known: dict[Any, Any]) -> None:
        self.known = known
        super().__init__(contents, [folder])
        # What a view has made of this state's ended trials.
        self.views: dict[Any, Any] = {}
        # The trials that have begun and not ended, with the rows that were last seen of each.
        self.started: dict[str, TrialRecord] = {}

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.cells)

    @cached_property
    def ended(self) -> dict[str, TrialFacts]:
        return {name: self._facts_of(record) for name, record in self.contents.records.items()}

    @cached_property
    def diagnosed(self) -> list[Cause]:
        def of_trial(record: TrialRecord, facts: DataFacts, rule: str) -> list[Diagnosis]:
            return self.ended[record.plan.trial_id].diagnoses

        return find_causes(self.cells, self.rules[0], of_trial)

    @cached_property
    def failed(self) -> list[Cause]:
        """The most common first."""
        by_error = defaultdict(list)
        for record in self.current_records():
            if record.status in FAILURES:
                by_error[f"{record.plan.label}: {record.error}"].append(record.plan.trial_id)
        causes = [Cause("failed", line, names, "") for line, names in by_error.items()]
        return sorted(causes, key=lambda cause: -len(cause.trial_ids))

    def prepare(self) -> None:
        """Work out what the first view would have to."""
        _ = self.diagnosed, self.finding()

    def unended(self) -> dict[str, TrialFacts]:
        plan = self.contents.plan
        return {name: gather_facts(record, self.owners.of(record), plan) for name, record in self.started.items()}

    def _gather_cells(self) -> list[CellResults]:
        def judge_once(study: Study, proposal: Proposal, records: Mapping[str, TrialRecord]) -> Outcome | None:
            earlier: Outcome | None = self.known.get(key := (study.study_id, proposal.number))
            if earlier is None or earlier.proposal is not proposal or earlier.has_failed:
                earlier = self.known[key] = judge(study, proposal, records)
            return earlier

        return gather_cells(self.contents, judge_once)

    def _summarize(self, results: CellResults, rule: str) -> CellSummary:
        sources = _identities([*results.trials.values(), *(fold for folds in results.folds.values() for fold in folds)])
        earlier = self.known.get(key := ("summary", id(results.cell), rule))
        # Those of a search depend on more than the cell's own trials.
        if not earlier or earlier[0] != sources or results.cell.study or self.contents.plan.searches_ridges:
            self.known[key] = sources, super()._summarize(results, rule)
        summary: CellSummary = self.known[key][1]
        return summary

    def _facts_of(self, record: TrialRecord) -> TrialFacts:
        owner, plan = self.owners.of(record), self.contents.plan
        folds = len(owner.folds.get(record.plan.seed, ())) if owner and needs_folds(plan.rule) else 0
        sources = id(record), len(record.selected_steps), owner and id(owner.cell), folds
        if (earlier := self.known.get(record.plan.trial_id)) is None or earlier[0] != sources:
            earlier = self.known[record.plan.trial_id] = sources, gather_facts(record, owner, plan)
        facts: TrialFacts = earlier[1]
        return facts


class WatchedRun:
    """`version` rises whenever a page could look different."""

    run: LiveRun
    standing: Standing

    def __init__(self, folder: PathOrUri) -> None:
        self.version = 0
        self._store = FollowedStore(folder)
        self._read_at = -_FRESH_SECONDS
        self._sources: object = None
        self._unended: object = None

    def refresh(self) -> None:
        if self.version and time.monotonic() - self._read_at < _FRESH_SECONDS:
            return
        # Before the results, so that an ended sweep is never shown without its last ones.
        heartbeat, contents = self._store.read_heartbeat(), self._read()
        proposals = [
            (item.number, item.trial_ids, item.is_provisional)
            for s in contents.proposals.values()
            for item in s.values()
        ]
        sources = id(contents.plan), _identities(list(contents.records.values())), proposals, contents.attachments
        # A sweep clears its trials' rows as it stops and as it resumes.
        seen = {k: r for k, r in (self.run.started if self.version else {}).items() if k not in contents.records}
        started = self._store.read_started(contents) | seen | contents.running | contents.unfinished
        unended = {name: record.seconds for name, record in started.items()}
        if sources != self._sources:
            is_same_plan = self.version and self.run.contents.plan is contents.plan
            self.run = LiveRun(contents, self._store.run_folder, self.run.known if is_same_plan else {})
        self.run.contents.running, self.run.contents.unfinished = contents.running, contents.unfinished
        self.run.started = started
        standing = find_standing(self.run, heartbeat)
        if not self.version or (sources, unended, standing) != (self._sources, self._unended, self.standing):
            self.version = next(_VERSIONS)
        self._sources, self._unended, self.standing, self._read_at = sources, unended, standing, time.monotonic()

    def _read(self) -> Contents:
        if self._store.exists():
            return self._store.read()
        if not (self._store.run_folder / "trials.parquet").is_file():
            raise InputError(f"{self._store.run_folder}: holds no run any more")
        return self.run.contents if self.version else load(self._store.run_folder).contents


def _identities(records: list[TrialRecord]) -> list[object]:
    """A failed trial is read anew each time. A user's rule scores a trial a moment after it has ended."""
    return [(record.plan.trial_id, record.status, record.seconds, len(record.selected_steps)) for record in records]

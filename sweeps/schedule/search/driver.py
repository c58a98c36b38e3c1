"""One Optuna study, driven from the store.

Each proposal is drawn from the outcomes of a fixed number of earlier ones, and waits for them. The
sampler is told that those in between are running, whether they are or not. So a search is a function
of its spec alone: the number of workers, their timing and any interruption change nothing.

A failed trial would change it. So what is drawn after one is provisional, and is drawn again once that trial has been.
"""

from collections.abc import Mapping, Set
from dataclasses import replace

from shiftsweep.errors import SettingError
from shiftsweep.results.analysis.search.objective import Outcome
from shiftsweep.results.analysis.search.standing import with_finalists
from shiftsweep.results.store.records import Proposal, Study, TrialNames, TrialPlan, TrialRecord
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.planning import PlannedCell, Sweep
from shiftsweep.sweeps.schedule.search.drawing import Drawer
from shiftsweep.sweeps.schedule.search.halving import HalvingPruner
from shiftsweep.sweeps.schedule.search.median import MedianPruner


class StudyDriver:
    def __init__(
        self,
        sweep: Sweep,
        planned: PlannedCell,
        study: Study,
        stored: dict[int, Proposal],
        records: Mapping[str, TrialRecord],
        store: Store,
        names: TrialNames,
    ) -> None:
        search = sweep.spec.search
        assert search is not None
        assert sweep.sampler is not None
        self.planned = planned
        self._study = study
        self._stored = stored
        self._records = records
        self._store = store
        kind = HalvingPruner if search.halves else MedianPruner
        self._pruner = kind(sweep, search, planned, study, stored, records, store, names)
        self._drawer = Drawer(study, sweep.sampler, search.sampler_seed, planned.cell.facts.score, self._pruner.horizon)
        self._proposals: list[Proposal] = []
        self._outcomes: dict[int, Outcome] = {}
        self._open: dict[int, Proposal] = {}
        # A resumed sweep counts its trials before every study has gone through what it has stored.
        self._ended_before = sum(self._has_ended(item) for number, item in stored.items() if number < study.trials)
        self._has_sent_finalists = False
        self._finished = False

    def mark_provisional(self, failed_trials: Set[str]) -> None:
        """Whatever was drawn after a failure must bear the mark before that trial is tried again."""
        first = min(
            (n for n, item in self._stored.items() if not failed_trials.isdisjoint(item.all_trial_ids)), default=None
        )
        for number, proposal in self._stored.items():
            if first is not None and not proposal.is_provisional and first < self._pruner.horizon(number):
                self._stored[number] = replace(proposal, is_provisional=True)
                self._store.write_proposal(self._study.study_id, self._stored[number])

    @property
    def trials_to_come(self) -> int:
        """How many trials this study has yet to hand out, if the median prunes none."""
        if self._finished:
            return 0
        study, folds = self._study, len(self.planned.folds())
        finals = 0 if self._has_sent_finalists else study.finalists * len(study.finalist_seeds) * (folds or 1)
        reported = len(self.planned.cell.seeds_of(study.repeat)) * (1 + folds)
        unproposed = study.trials - max(len(self._proposals), self._ended_before)
        return self._pruner.trials_to_come(unproposed) + finals + reported

    def next_trials(self) -> list[TrialPlan]:
        """Trials that may start now and have no result. Empty if the study is waiting or over."""
        while not self._finished:
            outcomes, ready = self._pruner.review(list(self._open.values()))
            for outcome in outcomes:
                self._outcomes[outcome.proposal.number] = outcome
                del self._open[outcome.proposal.number]
            if ready:
                return ready
            if len(self._outcomes) == self._study.trials:
                return self._conclude()
            if self._may_propose():
                self._open_next()
            elif not outcomes:
                break
        return []

    def _has_ended(self, proposal: Proposal) -> bool:
        found = [self._records.get(name) for name in proposal.all_trial_ids]
        return not proposal.is_provisional and (all(found) or any(r and r.status == "pruned" for r in found))

    def _conclude(self) -> list[TrialPlan]:
        history: list[Outcome | Proposal] = [self._outcomes[number] for number in range(self._study.trials)]
        results = with_finalists(self.planned.cell, self._study, history, self._records)
        if results.finalists:
            for finalist in results.finalists:
                self._pruner.store_picks(finalist.rerun)
            results = with_finalists(self.planned.cell, self._study, history, self._records)
        if not results.searching:
            self._finished, best = True, results.winner
            config = best and self.planned.config(best.proposal.params)
            return self.planned.reported_trials(config, self._study.repeat) if config else []
        if self._has_sent_finalists:
            return []
        self._has_sent_finalists = True
        configs = (self.planned.config(finalist.rerun.params) for finalist in results.finalists)
        return [plan for config in configs for plan in self._pruner.plans(config, self._study.finalist_seeds)]

    def _may_propose(self) -> bool:
        number = len(self._proposals)
        if number >= self._study.trials:
            return False
        return not self._needs_drawing(number) or min(self._open, default=number) >= self._pruner.horizon(number)

    def _open_next(self) -> None:
        number = len(self._proposals)
        if self._needs_drawing(number):
            self._draw(number)
        self._proposals.append(self._stored[number])
        self._open[number] = self._stored[number]

    def _needs_drawing(self, number: int) -> bool:
        return number not in self._stored or self._stored[number].is_provisional

    def _draw(self, number: int) -> None:
        if number < len(self._study.inherited):
            proposal = self._study.starts[number]
        else:
            known = [self._outcomes[index] for index in range(self._pruner.horizon(number))]
            follows_failure = any(o.has_failed for o in known) or any(p.is_provisional for p in self._proposals)
            proposal = replace(self._propose(number, known), is_provisional=follows_failure)
        if proposal == self._stored.get(number):
            return
        for later in [n for n, item in self._stored.items() if n > number and item.is_provisional]:
            self._store.forget_proposal(self._study.study_id, later)
            del self._stored[later]
        self._store.write_proposal(self._study.study_id, proposal)
        self._stored[number] = proposal

    def _propose(self, number: int, known: list[Outcome]) -> Proposal:
        params = self._drawer.draw(known, self._proposals)
        try:
            config = self.planned.config(params)
        except SettingError as error:  # Each range was checked, but not every combination of them.
            return self._pruner.with_trials(Proposal(number, params, [], error=str(error)), None, known)
        return self._pruner.with_trials(Proposal(number, params, []), config, known)

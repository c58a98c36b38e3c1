"""What a sweep still has to run. Starting, resuming and extending a sweep are all this one question."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from shiftsweep.results.store.records import FAILURES, Contents, TrialPlan, TrialRecord
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.format_1 import mark_provisional
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.schedule.search.driver import StudyDriver
from shiftsweep.sweeps.schedule.search.halving import HalvingDriver
from shiftsweep.sweeps.schedule.search.median import MedianDriver
from shiftsweep.sweeps.schedule.search.proposal_log import ProposalLog
from shiftsweep.sweeps.schedule.trial_queue import TrialQueue
from shiftsweep.sweeps.schedule.user_rule import store_selections


class PendingTrials:
    def __init__(self, sweep: Sweep, store: Store) -> None:
        contents = self._contents = store.read_under(sweep.plan)
        self._names = store.read_names(contents)
        self._cost = sweep.resolver.cost
        self._records = {name: record for name, record in contents.records.items() if record.status not in FAILURES}
        self.failed_before = contents.records.keys() - self._records.keys()
        self._store_selections = partial(store_selections, sweep, store, self._records)
        self._queue = TrialQueue(sweep, store)
        self.shared_checkpoints, self.release = self._queue.shared_checkpoints, self._queue.release
        self.set_apart = self._queue.set_apart
        self._unfinished: dict[str, float] = {}
        self._studies: deque[StudyDriver] = deque()
        self.log = ProposalLog()
        fixed: list[TrialPlan] = []
        driver_class = HalvingDriver if sweep.spec.search and sweep.spec.search.halves else MedianDriver
        for planned in sweep.cells:
            for study in planned.cell.studies:
                # Cells that share a study share this mapping, and so each other's proposals.
                stored = contents.proposals[study.study_id]
                driver = driver_class(sweep, planned, study, stored, self._records, store, self._names, self.log)
                if sweep.plan.began_in_format_1:
                    mark_provisional(study, stored, self.failed_before, driver.horizon, store)
                self._studies.append(driver)
            if not planned.cell.study:
                config = planned.cell.config
                fixed += map(self._names.name, planned.reported_trials(config) + planned.inner_trials(config))
        # Seed by seed, so that a partial report is a whole comparison; within one, the longest first.
        order = {seed: index for index, seed in enumerate(sweep.spec.seeds)}
        fixed.sort(key=lambda plan: (order[plan.seed], -self._cost(plan.config)))
        # Those that failed go last, or they would stop their method again before the others had their turn.
        self._enqueue(sorted(fixed, key=lambda plan: plan.trial_id in self.failed_before))

    def contents(self) -> Contents:
        """The run as it stands, without reading the store again."""
        return replace(self._contents, records=dict(self._records), unfinished={}, running={})

    @property
    def ended(self) -> int:
        return len(self._records)

    def has_ready(self, on_cpu: bool = False) -> bool:
        """`on_cpu` asks for the trials that were set apart, and not for the others."""
        for _ in range(len(self._studies)):
            if self._queue.has_ready(on_cpu):
                break
            study = self._studies[0]
            self._studies.rotate(-1)
            if self._is_on_cpu(study) != on_cpu:
                continue
            while not self._queue.has_ready(on_cpu) and (plans := study.next_trials()):
                self._enqueue(self._names.name(plan, plan.stored_id) for plan in plans)
        return self._queue.has_ready(on_cpu)

    def has_more_to_come(self, on_cpu: bool) -> bool:
        """Trials that a search or a warm-up has yet to release."""
        studies = (study for study in self._studies if self._is_on_cpu(study) == on_cpu)
        return self._queue.has_waiting(on_cpu) or any(study.trials_to_come for study in studies)

    def take(self, on_cpu: bool = False) -> TrialPlan | None:
        return self._queue.take(on_cpu) if self.has_ready(on_cpu) else None

    def finish(self, record: TrialRecord) -> None:
        self._records[record.plan.trial_id] = record
        self.log.ended_now.add(record.plan.trial_id)
        self._queue.release(record.plan.trial_id)
        del self._unfinished[record.plan.trial_id]
        self._store_selections([record.plan.trial_id])

    def give_up(self, label: str) -> int:
        """Start no more trials of that method. Returns how many were left."""
        before = self.outstanding()[0]
        self._studies = deque(study for study in self._studies if study.planned.cell.label != label)
        for plan in self._queue.drop(label):
            del self._unfinished[plan.trial_id]
        return before - self.outstanding()[0]

    def is_over(self) -> bool:
        return not self.has_ready() and not self.has_ready(on_cpu=True) and not self._unfinished

    def cost(self, trial_id: str) -> float:
        return self._unfinished[trial_id]

    def outstanding(self) -> tuple[int, float]:
        """The number of trials without a result, running ones included, and their cost."""
        count, cost = len(self._unfinished), sum(self._unfinished.values())
        for study in self._studies:
            count += study.trials_to_come
            cost += study.trials_to_come * study.trial_cost
        return count, cost

    def _is_on_cpu(self, study: StudyDriver) -> bool:
        return study.planned.cell.label in self._queue.cpu_labels

    def _enqueue(self, plans: Iterable[TrialPlan]) -> None:
        for plan in plans:
            self._store_selections([plan.trial_id])
            if plan.trial_id not in self._records and plan.trial_id not in self._unfinished:
                self._unfinished[plan.trial_id] = self._queue.add(plan)

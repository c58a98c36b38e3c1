"""The ids under which a run folder knows its work.

A new trial's id is its key. The id is stored and never changes, while a migration may change the key.
"""

from collections.abc import Iterable
from dataclasses import replace

from shiftsweep.results.store.records import FAILURES, TrialPlan, TrialRecord


class TrialNames:
    def __init__(self, records: Iterable[TrialRecord], started: Iterable[TrialPlan] = ()) -> None:
        # Where the same work is stored twice, the one that got furthest comes last, and counts.
        ended = sorted(records, key=lambda record: record.status not in FAILURES)
        plans = [*started, *(record.plan for record in ended)]
        self._trial_ids = {plan.key: plan.trial_id for plan in plans}
        self._rides_ids = {plan.rides_key: plan.stored_rides_id for plan in plans if plan.stored_rides_id}

    def trial_id(self, key: str) -> str:
        return self._trial_ids.get(key, key)

    def name(self, plan: TrialPlan, trial_id: str | None = None) -> TrialPlan:
        """`trial_id` is one that a stored proposal has promised."""
        rides_id = self._rides_ids.get(plan.rides_key) if self._rides_ids else None
        return replace(plan, stored_id=trial_id or self.trial_id(plan.key), stored_rides_id=rides_id)

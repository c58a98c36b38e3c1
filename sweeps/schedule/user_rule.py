"""Storing what a user's own rule makes of each trial, so that a report needs none of the user's code."""

from collections.abc import Iterable, Mapping

from shiftsweep.errors import SweepError
from shiftsweep.results.store.records import TrialRecord
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.planning import Sweep


def store_picks(sweep: Sweep, store: Store, records: Mapping[str, TrialRecord], trial_ids: Iterable[str]) -> None:
    """For those of the trials that have ended and have none yet."""
    rule = sweep.plan.rule
    for name in trial_ids if sweep.plan.rule_code else ():
        record = records.get(name)
        if record and record.status in ("done", "pruned") and rule not in record.picks:
            pick = sweep.rule.pick(record.curves)
            if pick.fell_back:
                raise SweepError(f"the rule {rule} gives no step of {record.plan.label} a finite score")
            store.write_pick(sweep.plan, name, pick.row, pick.merit)
            record.picks[rule] = pick.row, pick.merit

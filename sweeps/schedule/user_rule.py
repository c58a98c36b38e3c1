"""Storing what a user's own rule makes of each trial, so that a report needs none of the user's code."""

from collections.abc import Iterable, Mapping

from shiftsweep.errors import SweepError
from shiftsweep.results.store.records import TrialRecord
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.planning import Sweep


def store_selections(sweep: Sweep, store: Store, records: Mapping[str, TrialRecord], trial_ids: Iterable[str]) -> None:
    """For those of the trials that have ended and have none yet."""
    rule = sweep.plan.rule
    for name in trial_ids if sweep.plan.rule_code else ():
        record = records.get(name)
        if record and record.status in ("done", "pruned") and rule not in record.selected_steps:
            selected = sweep.rule.select(record.curves, record.plan.config.select_from)
            if selected.fell_back:
                raise SweepError(f"the rule {rule} gives no step of {record.plan.label} a finite score")
            store.write_selection(sweep.plan, name, selected.row, selected.objective_value)
            record.selected_steps[rule] = selected.row, selected.objective_value

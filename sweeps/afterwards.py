"""What the driver adds to a plan once the trials have run, since the report cannot read the data."""

from contextlib import suppress
from dataclasses import replace

from shiftsweep.errors import InputError, one_line
from shiftsweep.results.analysis.cells import gather_cells
from shiftsweep.results.store.records import Plan
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.mistake_sheets import gather_mistakes
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.progress import Progress
from shiftsweep.sweeps.shift.in_plan import explain_table, has_table, still_valid
from shiftsweep.sweeps.worker.ensembling import gather_ensembles


def plan_at_start(sweep: Sweep, earlier: Plan | None) -> Plan:
    return replace(sweep.plan, shift=still_valid(earlier, sweep.plan) if sweep.plan.card else None)


def complete_plan(sweep: Sweep, store: Store, earlier: Plan | None, progress: Progress, is_whole: bool = True) -> None:
    """Nothing that goes wrong here is a reason to lose the report. After a limit, the slow parts are left out."""
    start = plan = plan_at_start(sweep, earlier)
    if sweep.spec.data.get("name") == "images":
        with suppress(InputError):  # The images have changed since.
            plan = replace(plan, mistakes=gather_mistakes(sweep, gather_cells(store.read_under(sweep.plan))))
    if is_whole and has_table(plan) and not plan.shift:
        try:
            plan = replace(plan, shift=explain_table(sweep))
        except Exception as error:
            progress.warn(f"the report does not say what differs between the sites: {one_line(error)}")
    if is_whole and sweep.spec.ensemble:
        try:
            known = (earlier and earlier.ensembles) or ()
            plan = replace(plan, ensembles=gather_ensembles(sweep, store, sweep.spec.ensemble, known))
        except Exception as error:
            progress.warn(f"the report has no ensemble: {one_line(error)}")
    if plan != start:
        store.write_plan(plan)

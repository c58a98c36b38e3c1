"""What the driver attaches to a plan, since the report cannot read the data."""

from contextlib import suppress
from dataclasses import replace

from shiftsweep.errors import InputError, one_line
from shiftsweep.results.analysis.cells import gather_cells
from shiftsweep.results.analysis.shift.findings import stored_findings
from shiftsweep.results.store.attachments import Attachments
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.executors.postprocessing.ensembling import gather_ensembles
from shiftsweep.sweeps.executors.postprocessing.mistake_sheets import gather_mistakes
from shiftsweep.sweeps.executors.postprocessing.shortcut_account import account_for_shortcuts
from shiftsweep.sweeps.executors.postprocessing.table_shift import explain_table, has_table, still_valid
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.schedule.progress import Progress


def store_plan(sweep: Sweep, store: Store) -> Attachments:
    """Returns the attachments of the plan before it, some of which may save work."""
    earlier = store.read_attachments()
    store.write_plan(sweep.plan)
    store.attach(replace(sweep.attachments, shift=still_valid(earlier.shift, sweep)))
    return earlier


def attach_analyses(
    sweep: Sweep, store: Store, earlier: Attachments, progress: Progress, is_whole: bool = True
) -> None:
    """No analysis that fails is a reason to lose the report. After a limit, the slow ones are left out."""
    mistakes, ensembles, shift, shortcuts = [], [], None, None
    if sweep.spec.data.get("name") == "images":
        with suppress(InputError):  # The images have changed since.
            mistakes = gather_mistakes(sweep, gather_cells(store.read_under(sweep.plan)))
    if is_whole and has_table(sweep) and not still_valid(earlier.shift, sweep):
        try:
            shift = explain_table(sweep)
        except Exception as error:
            progress.warn(f"the report does not say what differs between the sites: {one_line(error)}")
    if is_whole and sweep.spec.groups:
        try:
            cells = gather_cells(store.read_under(sweep.plan))
            findings = stored_findings(shift or still_valid(earlier.shift, sweep))
            shortcuts = account_for_shortcuts(sweep, store, cells, findings, earlier.shortcuts)
        except Exception as error:
            progress.warn(f"the report does not say what the shortcut is: {one_line(error)}")
    if is_whole and sweep.spec.ensemble:
        try:
            ensembles = gather_ensembles(sweep, store, sweep.spec.ensemble, earlier.ensembles)
        except Exception as error:
            progress.warn(f"the report has no ensemble: {one_line(error)}")
    store.attach(Attachments(mistakes=mistakes, ensembles=ensembles, shift=shift, shortcuts=shortcuts))

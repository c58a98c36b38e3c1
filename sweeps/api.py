"""Running a sweep. The command line is a thin layer over these functions."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from shiftsweep.errors import InputError, SweepError
from shiftsweep.search_spaces.source import Overrides, SpecLike, SpecSource, open_spec

if TYPE_CHECKING:
    import pandas as pd

    from shiftsweep.results.run import Run
    from shiftsweep.results.store.places import Place
    from shiftsweep.results.store.store import Store
    from shiftsweep.sweeps.listeners.listener import Listener
    from shiftsweep.sweeps.plan.planning import Sweep
    from shiftsweep.sweeps.progress import Progress

# The heavy imports wait until the spec has been read, so that a typo is reported at once.


def run(
    spec: SpecLike,
    out: str | Path | None = None,
    *,
    overrides: Overrides = (),
    address: str | None = None,
    ray: bool = True,
    data_dir: str | Path | None = None,
    quiet: bool = False,
) -> "Run":
    """Run whatever `spec` asks for that the folder `out` does not hold yet, and write the report.

    `spec` is a file, a preset or a mapping. `overrides` are `KEY=VALUE` strings or a mapping of
    dotted keys. A trial that fails does not raise: see `Run.ok`. Nor does a limit: see `Run.stopped_by`.
    With `ray=False`, everything runs in this process.
    """
    return run_source(open_spec(spec, overrides), out, address, data_dir, quiet, ray=ray)


def run_source(
    source: SpecSource,
    out: "str | Place | None",
    address: str | None,
    data_dir: str | Path | None,
    quiet: bool,
    listeners: "Sequence[Listener]" = (),
    *,
    ray: bool = True,
    report: bool = True,
) -> "Run":
    """Without `report`, it only fills the store: no tables, no report, and none of the analyses for them."""
    if address is not None and not ray:
        raise InputError("--address and --no-ray exclude each other")
    sweep = _plan(source, out, data_dir)

    from shiftsweep.results.report.reporting import write_outputs
    from shiftsweep.results.run import load
    from shiftsweep.results.store.files import dump_yaml, write_atomically
    from shiftsweep.results.store.remote.outages import riding_out_outages
    from shiftsweep.results.store.run_folder import claim
    from shiftsweep.results.tables.text_formats import card_to_terminal
    from shiftsweep.sweeps.afterwards import attach_analyses, store_plan
    from shiftsweep.sweeps.listeners.tracking import tracking
    from shiftsweep.sweeps.plan.locating import choose_folder
    from shiftsweep.sweeps.progress import Progress
    from shiftsweep.sweeps.schedule.changes import describe_changes, note_files
    from shiftsweep.sweeps.schedule.interrupts import ignoring_hangups

    with (
        ignoring_hangups(),
        claim(choose_folder(source, out)) as store,
        Progress(quiet) as progress,
        riding_out_outages(progress.say),
    ):
        if sweep.attachments.card:
            progress.say(card_to_terminal(sweep.attachments.card))
        for warning in sweep.warnings:
            progress.warn(warning)
        if changes := describe_changes(sweep, store):
            progress.say(changes)
        note_files(sweep, store)
        earlier = store_plan(sweep, store)
        resolved = store.run_folder / "spec.yaml"
        if source.path != resolved.absolute() or source.overridden:  # Else it is the user's own edit.
            write_atomically(resolved, dump_yaml(sweep.spec.as_document()))
        try:
            with source.blaming(), tracking(sweep, store, progress) as trackers:
                stopped_by = _train_missing(sweep, store, progress, [*listeners, *trackers], ray, address)
            if report:
                attach_analyses(sweep, store, earlier, progress, is_whole=not stopped_by)
        except (KeyboardInterrupt, SweepError):
            with suppress(SweepError, InputError, OSError):
                if report and not store.lease_lost.is_set():
                    write_outputs(load(store.run_folder))
            raise
        if sweep.spec.checkpoints.retain == "none" and not stopped_by:
            store.remove_warm_ups()
        finished = load(store.run_folder)
        finished.stopped_by = stopped_by
        if report:
            write_outputs(finished)
        return finished


def dry_run(
    spec: SpecLike,
    out: str | Path | None = None,
    *,
    overrides: Overrides = (),
    data_dir: str | Path | None = None,
    estimate: bool = False,
) -> "pd.DataFrame":
    """Check `spec` and list its trials with their state in `out`. Writes nothing there and starts no Ray.

    With `estimate`, a few steps are timed here, and `attrs["estimate"]` has the time and the memory.
    """
    return list_source(open_spec(spec, overrides), out, data_dir, estimate)


def list_source(
    source: SpecSource, out: "str | Place | None", data_dir: str | Path | None, estimate: bool
) -> "pd.DataFrame":
    sweep = _plan(source, out, data_dir)

    from shiftsweep.results.store.store import Store
    from shiftsweep.results.tables.text_formats import card_to_terminal
    from shiftsweep.sweeps.dry_run.listing import list_trials
    from shiftsweep.sweeps.plan.locating import choose_folder
    from shiftsweep.sweeps.schedule.changes import describe_changes

    store = Store(choose_folder(source, out))
    trials, missing = list_trials(sweep, store)
    trials.attrs["warnings"] = list(sweep.warnings)
    if sweep.attachments.card:
        trials.attrs["card"] = card_to_terminal(sweep.attachments.card)
    if changes := describe_changes(sweep, store):
        trials.attrs["changes"] = changes
    if estimate and missing:
        from shiftsweep.sweeps.dry_run.forecast import TimingError, forecast

        try:
            trials.attrs["estimate"] = forecast(sweep, store, missing)
        except TimingError as error:
            trials.attrs["warnings"].append(f"no estimate, as {error}")
    return trials


def _plan(source: SpecSource, out: "str | Place | None", data_dir: str | Path | None) -> "Sweep":
    source.parse()

    from shiftsweep.core.datasets.paths import resolve_data_dir
    from shiftsweep.results.store.store import Store
    from shiftsweep.sweeps.plan.locating import choose_folder
    from shiftsweep.sweeps.plan.planning import plan_sweep

    return plan_sweep(source, resolve_data_dir(data_dir), Store(choose_folder(source, out)))


def _train_missing(
    sweep: "Sweep", store: "Store", progress: "Progress", listeners: "list[Listener]", ray: bool, address: str | None
) -> str | None:
    from shiftsweep.sweeps.schedule.pending_trials import PendingTrials

    pending = PendingTrials(sweep, store)
    for warning in store.warnings:
        progress.warn(warning)
    if pending.is_over():
        progress.say(f"Nothing to train: {store.run_folder} already holds every trial.")
        return None

    from shiftsweep.sweeps.executors.execution import execute

    return execute(sweep, store, pending, progress, listeners, ray, address)

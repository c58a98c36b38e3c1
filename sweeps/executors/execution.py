"""Running the pending trials on an executor, and ending in good order."""

import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from shiftsweep.results.analysis.search.ranges import list_ranges
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.executors.executor import Executor
from shiftsweep.sweeps.executors.feature_tasks import extract_features
from shiftsweep.sweeps.executors.in_process import InProcessExecutor
from shiftsweep.sweeps.executors.memory_check import check_memory
from shiftsweep.sweeps.executors.provenance import describe_environment
from shiftsweep.sweeps.executors.ridge_tasks import RidgeSearches
from shiftsweep.sweeps.executors.tasks import TaskRunner
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.schedule.dispatch import Dispatcher
from shiftsweep.sweeps.schedule.interrupts import StopRequest, stop_on_signals
from shiftsweep.sweeps.schedule.listeners.heartbeat import beating
from shiftsweep.sweeps.schedule.listeners.listener import Listener
from shiftsweep.sweeps.schedule.pending_trials import PendingTrials
from shiftsweep.sweeps.schedule.progress import Progress


def execute(
    sweep: Sweep,
    store: Store,
    pending: PendingTrials,
    progress: Progress,
    listeners: Sequence[Listener],
    ray: bool,
    address: str | None,
) -> str | None:
    """Returns the limit that stopped the sweep, if one did, as a message. `listeners` join after the preflight."""
    stop = StopRequest()
    dispatcher = Dispatcher(sweep, store, pending, progress, stop)
    if dispatcher.stopped_by:
        return dispatcher.stopped_by
    check_memory(sweep, store, ray, address)
    count, _ = pending.outstanding()
    search = sweep.spec.search
    bound = "" if search is None else "about " if search.halves else "up to "
    trials = "1 trial" if count == 1 else f"{count:,} trials"
    for line in list_ranges(sweep.plan.cells):
        progress.say_wrapped(line)
    progress.say(f"{sweep.plan.name}: {bound}{trials} to run in {store.run_folder}")
    progress.say(f"To watch it: shiftsweep ui {shlex.quote(str(store.run_folder))}")
    dispatcher.show_progress()
    try:
        # Twice, because Ray puts in its own SIGTERM handler as it starts.
        with (
            beating(store, count, pending.ended) as heart,
            stop_on_signals(stop),
            _open_executor(dispatcher, ray, address) as executor,
            stop_on_signals(stop),
        ):
            dispatcher.listeners = [heart, *listeners]
            _run_pending(dispatcher, executor)
    finally:
        with dispatcher.holding_errors():
            if not store.lease_lost.is_set():
                dispatcher.budget.spend(gpus=0)
                dispatcher.budget.save()
    stop.raise_if_made()
    if dispatcher.error:
        raise dispatcher.error
    return dispatcher.stopped_by


def _open_executor(dispatcher: Dispatcher, ray: bool, address: str | None) -> AbstractContextManager[Executor]:
    if not ray:
        return nullcontext(InProcessExecutor(dispatcher))

    from shiftsweep.sweeps.executors.on_ray.executor import ray_executor

    return ray_executor(dispatcher, address)


def _run_pending(dispatcher: Dispatcher, executor: Executor) -> None:
    dispatcher.show_progress()
    dispatcher.store.add_provenance(describe_environment(executor.describe_nodes()))
    dispatcher.keep_watch(gpus=0)
    runner = TaskRunner(dispatcher, executor)
    extract_features(runner)
    if dispatcher.sweep.spec.problem:
        RidgeSearches(runner).run()
    elif not dispatcher.stopping:
        executor.train()

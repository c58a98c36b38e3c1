"""Running the pending trials: start Ray, train, and shut down cleanly."""

import errno
import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

import ray

from shiftsweep.errors import SweepError
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.listeners.heartbeat import beating
from shiftsweep.sweeps.listeners.listener import Listener
from shiftsweep.sweeps.on_ray.feature_tasks import extract_features, share_backbones
from shiftsweep.sweeps.on_ray.packed_trials import run_packed
from shiftsweep.sweeps.on_ray.placement import Placement, startable_nodes
from shiftsweep.sweeps.on_ray.preflight import preflight
from shiftsweep.sweeps.on_ray.provenance import describe_environment
from shiftsweep.sweeps.on_ray.ray_session import ray_session
from shiftsweep.sweeps.on_ray.ridge_tasks import run_ridge_tasks
from shiftsweep.sweeps.on_ray.traces import collect_traces
from shiftsweep.sweeps.on_ray.tuning import run_tuner
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.progress import Progress
from shiftsweep.sweeps.schedule.dispatch import Dispatcher
from shiftsweep.sweeps.schedule.interrupts import StopRequest, stop_on_signals
from shiftsweep.sweeps.schedule.pending_trials import PendingTrials


def execute(
    sweep: Sweep,
    store: Store,
    pending: PendingTrials,
    progress: Progress,
    address: str | None,
    listeners: Sequence[Listener],
) -> str | None:
    """Returns the limit that stopped the sweep, if one did, as a message. `listeners` join after the preflight."""
    stop = StopRequest()
    dispatcher = Dispatcher(sweep, store, pending, progress, stop, collect_traces)
    if dispatcher.stopped_by:
        return dispatcher.stopped_by
    count, _ = pending.outstanding()
    search = sweep.spec.search
    bound = "" if search is None else "about " if search.halves else "up to "
    progress.say(f"{sweep.plan.name}: {bound}{count:,} trial{'s' * (count != 1)} to run in {store.run_folder}")
    progress.say(f"To watch it: shiftsweep ui {shlex.quote(str(store.run_folder))}")
    dispatcher.show_progress()
    try:
        # Twice, because Ray puts in its own SIGTERM handler as it starts.
        with (
            beating(store, count) as heart,
            stop_on_signals(stop),
            ray_session(address) as scratch,
            stop_on_signals(stop),
        ):
            _train(dispatcher, address, scratch, [heart, *listeners])
    except Exception as error:
        # Tune hands on some errors as the text of their traceback.
        if isinstance(error, SweepError) or os.strerror(errno.ENOSPC) not in str(error):
            raise
        raise SweepError(f"Ray cannot write to {tempfile.gettempdir()}: the disk is full") from error
    finally:
        with dispatcher.holding_errors():
            if not store.lease_lost.is_set():
                dispatcher.budget.spend(gpus=0)
                dispatcher.budget.save()
    stop.raise_if_made()
    if dispatcher.error:
        raise dispatcher.error
    return dispatcher.stopped_by


def _train(dispatcher: Dispatcher, address: str | None, scratch: Path | None, listeners: list[Listener]) -> None:
    sweep, is_private = dispatcher.sweep, scratch is not None
    placement = Placement(sweep.spec.resources, [] if is_private else startable_nodes())
    if is_shared := address not in (None, "local") or sum(node["Alive"] for node in ray.nodes()) > 1:
        share_backbones(sweep, dispatcher.store.run_folder)
        for warning in preflight(sweep, dispatcher.store, placement):
            dispatcher.progress.warn(warning)
    dispatcher.listeners = listeners
    dispatcher.show_progress()
    dispatcher.store.add_provenance(describe_environment())
    dispatcher.keep_watch(gpus=0)
    extract_features(dispatcher, placement, is_shared)
    if sweep.spec.problem:
        run_ridge_tasks(dispatcher, placement)
    elif placement.is_packed:
        run_packed(dispatcher, placement)
    elif not dispatcher.stopping:
        run_tuner(dispatcher, placement, scratch)

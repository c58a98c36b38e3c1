"""Giving each finished trial to the spec's trackers, once. Whatever a tracker does, the sweep goes on."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shiftsweep.errors import one_line, without_secrets
from shiftsweep.extras import describe_missing
from shiftsweep.results.report.trackers import TRACKERS
from shiftsweep.results.report.trackers.tracked_trial import as_tracked
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.records import FAILURES, Plan, TrialRecord
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.schedule.listeners.listener import Listener
from shiftsweep.sweeps.schedule.progress import Progress

# At the end of a sweep, how long a tracker may take over one trial.
PATIENCE_SECONDS = 120.0
_FAILURES_IN_A_ROW = 3
_AGAIN = "the same command sends what it lacks"


class _Feeder(Listener):
    def __init__(self, settings: dict[str, Any], tracker: Any, plan: Plan, store: Store, progress: Progress) -> None:
        self._name, self._settings, self._tracker = settings["name"], settings, tracker
        self._plan, self._store, self._progress = plan, store, progress
        self._records: queue.SimpleQueue[TrialRecord | None] = queue.SimpleQueue()
        self._heard_at = time.monotonic()
        self._is_abandoned = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def trial_ended(self, record: TrialRecord) -> None:
        self._records.put(record)

    def finish(self) -> None:
        self._records.put(None)
        self._heard_at = time.monotonic()
        self._thread.join(min(5, PATIENCE_SECONDS))
        if self._thread.is_alive():
            self._progress.say(f"Waiting for the tracker {self._name}. Ctrl-C is safe: {_AGAIN}.")
        while self._thread.is_alive() and time.monotonic() - self._heard_at < PATIENCE_SECONDS:
            self._thread.join(0.2)
        if self._thread.is_alive():
            self._progress.warn(f"the tracker {self._name} does not answer; {_AGAIN}")

    def abandon(self) -> None:
        self._is_abandoned = True
        self._records.put(None)

    def _work(self) -> None:
        try:
            self._send_all()
        except BaseException as error:  # A client may call `sys.exit`.
            self._warn(error)

    def _send_all(self) -> None:
        destination = self._tracker.destination() if hasattr(self._tracker, "destination") else None
        tracker_id = content_id(without_secrets([self._settings, destination]))
        sent, failures = self._store.read_tracked(tracker_id), 0
        for record in self._earlier_and_new(sent):
            if self._is_abandoned or failures == _FAILURES_IN_A_ROW:
                return
            # A failed trial is tried again, and would then be there twice.
            if record.status in FAILURES or record.plan.trial_id in sent:
                continue
            try:
                self._tracker.log_trial(as_tracked(record, self._plan, self._store.run_folder))
            except Exception as error:
                failures += 1
                self._warn(error)
            else:
                self._store.write_tracked(tracker_id, record.plan.trial_id)
                sent.add(record.plan.trial_id)
                failures = 0
            self._heard_at = time.monotonic()

    def _earlier_and_new(self, sent: set[str]) -> Iterator[TrialRecord]:
        if self._store.count_records() > len(sent):
            yield from self._store.read_under(self._plan).records.values()
        yield from iter(self._records.get, None)

    def _warn(self, error: BaseException) -> None:
        cause = one_line(error, self._settings)
        # A database's driver may be missing too, and no extra has that.
        if isinstance(error, ModuleNotFoundError) and (client := str(error.name).partition(".")[0]) in TRACKERS:
            cause = describe_missing(client, "it")
        self._progress.warn_once(f"the tracker {self._name} failed: {cause}. The sweep goes on, and {_AGAIN}")


@contextmanager
def tracking(sweep: Sweep, store: Store, progress: Progress) -> Iterator[list[Listener]]:
    feeders = [_Feeder(settings, tracker, sweep.plan, store, progress) for settings, tracker in sweep.trackers]
    try:
        yield list(feeders)
        for feeder in feeders:
            feeder.finish()
    finally:
        for feeder in feeders:
            feeder.abandon()

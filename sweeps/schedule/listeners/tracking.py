"""Giving each trial to the spec's trackers, as it trains and once it ends. Whatever they do, the sweep goes on."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from shiftsweep.errors import one_line, without_secrets
from shiftsweep.extras import describe_missing
from shiftsweep.results.report.trackers import TRACKERS
from shiftsweep.results.report.trackers.tracked_trial import TrackedTrial, as_tracked
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.records import FAILURES, Plan, TrialRecord
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.schedule.listeners.listener import Listener
from shiftsweep.sweeps.schedule.progress import Progress

# At the end of a sweep, how long a tracker may take over one trial.
PATIENCE_SECONDS = 120.0
PROGRESS_SECONDS = 3.0
# After Ctrl-C, how long a tracker has to hear which trials were stopped.
_PARTING_SECONDS = 2.0
_FAILURES_IN_A_ROW = 3
_AGAIN = "the same command sends what it lacks"


class _Feeder(Listener):
    def __init__(self, settings: dict[str, Any], tracker: Any, plan: Plan, store: Store, progress: Progress) -> None:
        self._name, self._settings, self._tracker = settings["name"], settings, tracker
        self._plan, self._store, self._progress = plan, store, progress
        self._records: queue.SimpleQueue[TrialRecord | None] = queue.SimpleQueue()
        self._heard_at = time.monotonic()
        self._is_abandoned = self._has_warned = False
        # What `log_progress` was last given of each trial that has not ended.
        self._open: dict[str, TrackedTrial] = {}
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
        if self._open:
            self._thread.join(_PARTING_SECONDS)

    def _work(self) -> None:
        try:
            self._send_all()
            for trial in list(self._open.values()):
                self._tracker.log_progress(replace(trial, status="stopped"))
        except BaseException as error:  # A client may call `sys.exit`.
            self._warn(error)

    def _send_all(self) -> None:
        destination = self._tracker.destination() if hasattr(self._tracker, "destination") else None
        tracker_id = content_id(without_secrets([self._settings, destination]))
        sent, failures = self._store.read_tracked(tracker_id), 0
        for record in self._earlier_and_new(sent):
            if self._is_abandoned or failures == _FAILURES_IN_A_ROW:
                return
            if record.plan.trial_id in sent:
                continue
            # A failed trial is tried again, and `log_trial` would then get it twice.
            if record.status in ("running", *FAILURES):
                self._send_progress(record)
                continue
            self._open.pop(record.plan.trial_id, None)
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

    def _send_progress(self, record: TrialRecord) -> None:
        known = self._open.get(name := record.plan.trial_id)
        if record.status != "running" and not known:
            return
        trial = as_tracked(record, self._plan, self._store.run_folder)
        if record.status != "running" or len(trial.points) > len(known.points if known else ()):
            try:
                self._tracker.log_progress(trial)
            except Exception as error:
                if not self._has_warned:  # It is tried again every few seconds.
                    self._warn(error)
                return
            self._open[name], self._heard_at = trial, time.monotonic()
        if record.status != "running":
            del self._open[name]

    def _earlier_and_new(self, sent: set[str]) -> Iterator[TrialRecord]:
        if self._store.count_records() > len(sent):
            yield from self._store.read_under(self._plan).records.values()
        if not hasattr(self._tracker, "log_progress"):
            yield from iter(self._records.get, None)
            return
        due = time.monotonic() + PROGRESS_SECONDS
        while True:
            with suppress(queue.Empty):
                if (record := self._records.get(timeout=max(0.0, due - time.monotonic()))) is None:
                    return
                yield record
                continue
            started = time.monotonic()
            # Trials that have ended go first.
            yield from takewhile(lambda _: self._records.empty(), self._store.read_all_running())
            due = time.monotonic() + max(PROGRESS_SECONDS, time.monotonic() - started)

    def _warn(self, error: BaseException) -> None:
        cause, self._has_warned = one_line(error, self._settings), True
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

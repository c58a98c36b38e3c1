"""Telling readers of the run folder that its sweep is alive, and how far it is."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from shiftsweep.results.store.records import Heartbeat
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.schedule.listeners.listener import Listener, SweepState

_BEAT_SECONDS = 2.0


class _Heart(Listener):
    def __init__(self, store: Store, trials_left: int, ended: int) -> None:
        self._store = store
        self._latest = Heartbeat(0.0, trials_left, 0, 0.0, None, ended=ended)

    def sweep_advanced(self, state: SweepState) -> None:
        progress = state.trials_left, len(state.running), state.share_done, state.seconds_left
        self._latest = Heartbeat(0.0, *progress, running_ids=state.running, ended=state.ended)

    def beat(self, has_ended: bool = False) -> None:
        if not self._store.lease_lost.is_set():
            self._store.write_heartbeat(replace(self._latest, time=time.time(), has_ended=has_ended))

    def beat_until(self, stop: threading.Event) -> None:
        self.beat()
        while not stop.wait(_BEAT_SECONDS):
            self.beat()


@contextmanager
def beating(store: Store, trials_left: int, ended: int) -> Iterator[Listener]:
    """In a thread, since the driver may wait long for Ray or for a node."""
    heart, stop = _Heart(store, trials_left, ended), threading.Event()
    store.forget_running()  # What a killed sweep left may belong to another spec.
    thread = threading.Thread(target=heart.beat_until, args=(stop,), daemon=True)
    thread.start()
    try:
        yield heart
    finally:
        stop.set()
        thread.join()
        heart.beat(has_ended=True)
        if not store.lease_lost.is_set():
            store.forget_running()

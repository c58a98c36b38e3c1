"""What the driver tells those who follow a sweep, and how they keep from slowing it down."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from shiftsweep.results.store.places import PathOrUri
from shiftsweep.results.store.records import Contents, TrialRecord


@dataclass(frozen=True)
class SweepState:
    """`running` has the ids of the trials that workers hold. They are among `trials_left`, and the `ended` are not.

    `contents` gives the run as it stands, without reading the store.
    """

    trials_left: int
    ended: int
    running: list[str]
    share_done: float
    seconds_left: float | None
    run_folder: PathOrUri
    contents: Callable[[], Contents]


class Listener:
    """The driver waits for each of these, so slow work belongs in a thread."""

    def sweep_advanced(self, state: SweepState) -> None:
        """Several times a second."""

    def trial_ended(self, record: TrialRecord) -> None:
        """Its record is in the store."""


class Throttle:
    """Lets work run every `seconds`, or less often if it would take more than `share` of the time."""

    def __init__(self, seconds: float = 2.0, share: float = 0.01, first_after: float = 1.0) -> None:
        self.has_run = False
        self._seconds, self._share = seconds, share
        self._due = time.monotonic() + first_after

    def run(self, work: Callable[[], object]) -> None:
        if (started := time.monotonic()) >= self._due:
            work()
            self._due, self.has_run = started + max(self._seconds, (time.monotonic() - started) / self._share), True

"""What the driver tells those who follow a sweep."""

from collections.abc import Callable
from dataclasses import dataclass

from shiftsweep.results.store.places import Place
from shiftsweep.results.store.records import Contents, TrialRecord


@dataclass(frozen=True)
class SweepState:
    """`running` counts the trials that have reported and not ended. They are among `trials_left`.

    `contents` gives the run as it stands, without reading the store.
    """

    trials_left: int
    running: int
    share_done: float
    seconds_left: float | None
    run_folder: Place
    contents: Callable[[], Contents]


class Listener:
    """The driver waits for each of these, so slow work belongs in a thread."""

    def sweep_advanced(self, state: SweepState) -> None:
        """Several times a second."""

    def trial_ended(self, record: TrialRecord) -> None:
        """Its record is in the store."""

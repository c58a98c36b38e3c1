from typing import TYPE_CHECKING

from shiftsweep.results.store.records import TrialRecord

if TYPE_CHECKING:
    from shiftsweep.sweeps.schedule.dispatch import Dispatcher


class Listener:
    """The driver waits for each of these, so slow work belongs in a thread."""

    def sweep_advanced(self, dispatcher: "Dispatcher") -> None:
        """Several times a second."""

    def trial_ended(self, record: TrialRecord) -> None:
        """Its record is in the store."""

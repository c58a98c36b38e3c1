"""The spec's `limits` on a whole sweep: its hours, and how often a method may fail in one way."""

import re
import time

from shiftsweep.names import describe_duration
from shiftsweep.results.store.records import FAILURES, TrialRecord
from shiftsweep.results.store.store import Spending, Store
from shiftsweep.search_spaces.schema import Limits

# A driver that is killed leaves this much uncounted, at most.
_SAVE_SECONDS = 10.0
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+")


class Budget:
    """It counts with no limit too, so that one which is set later covers the earlier runs."""

    def __init__(self, limits: Limits, store: Store) -> None:
        self._limits = limits
        self._store = store
        self._spent = store.read_spending()
        self._counted_at = self._saved_at = time.monotonic()

    def spend(self, gpus: float) -> None:
        """The time since the last call, for which the sweep has held that many GPUs."""
        now = time.monotonic()
        hours, self._counted_at = (now - self._counted_at) / 3600, now
        self._spent = Spending(self._spent.hours + hours, self._spent.gpu_hours + gpus * hours)
        if now - self._saved_at >= _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        self._saved_at = time.monotonic()
        self._store.write_spending(self._spent)

    def describe_if_spent(self) -> str | None:
        for key, spent in self._spent._asdict().items():
            if (limit := getattr(self._limits, key)) is not None and spent >= limit:
                used = describe_duration(3600 * spent) + (" of GPU time" if key == "gpu_hours" else "")
                return (
                    f"Stopped by limits.{key}, which is {limit:g}: the runs in this folder have used {used} in all. "
                    f"To go on, run the sweep again with a higher limit, such as --set limits.{key}={2 * spent:.2g}"
                )
        return None


class FailureStreaks:
    """For each method, its latest error and how many trials in a row have ended with it."""

    def __init__(self) -> None:
        self._streaks: dict[str, tuple[str, int]] = {}

    def count(self, record: TrialRecord) -> int:
        earlier, length = self._streaks.pop(record.plan.label, ("", 0))
        if record.status not in FAILURES:
            return 0
        # A step, a size or an address in the message does not make it another error.
        error = _NUMBER.sub("0", record.error or "")
        length = length + 1 if error == earlier else 1
        self._streaks[record.plan.label] = error, length
        return length

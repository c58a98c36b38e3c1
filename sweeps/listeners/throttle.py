import time
from collections.abc import Callable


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

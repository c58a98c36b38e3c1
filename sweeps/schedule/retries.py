"""The one retry policy: whether a trial or a task that has lost its worker runs again.

Ray's own retries are off. They would repeat a timeout or a call of `exit`, and they never give up on a task that
Ray's memory monitor kills.
"""

from collections import Counter
from dataclasses import replace

from shiftsweep.sweeps.schedule.diagnosis import WorkerFailure

WORKER_RETRIES = 3
# One death is most likely a lost node. After two, each trial runs alone, so that only the one at fault fails.
_FAILURES_IN_COMPANY = 2


class RetryPolicy:
    """Trials are known by their ids, and tasks by names of their own."""

    def __init__(self) -> None:
        self._failures: Counter[str] = Counter()
        self._failures_in_company: Counter[str] = Counter()
        self._saved_steps: Counter[str] = Counter()
        self._failed_starts = 0

    def give_up(
        self, name: str, failure: WorkerFailure, saved_step: int = 0, is_to_blame: bool = True
    ) -> WorkerFailure | None:
        """Returns why the work has failed for good, or None if it is to run again.

        Deaths count from its newest checkpoint on, since a long trial on spot machines loses many and still ends.
        """
        if saved_step > self._saved_steps[name]:
            self._saved_steps[name], self._failures[name] = saved_step, 0
        if is_to_blame:
            self._failures[name] += 1
        if failure.is_final:
            return failure
        if self._failures[name] > WORKER_RETRIES:
            return replace(failure, cause=f"its worker died {self._failures[name]} times: {failure.cause}")
        return None

    def assign_blame(self, failures: dict[str, WorkerFailure]) -> dict[str, tuple[WorkerFailure, bool]]:
        """For each trial of one dead worker: the cause to give, and whether the trial is to blame."""
        is_explained = any(failure.is_own_fault for failure in failures.values())
        verdicts = {}
        for name, failure in failures.items():
            if failure.is_own_fault or len(failures) == 1:
                verdicts[name] = failure, True
            elif is_explained:
                verdicts[name] = WorkerFailure("another of its trials brought it down"), False
            else:
                self._failures_in_company[name] += 1
                verdicts[name] = failure, False
        return verdicts

    def must_run_alone(self, name: str) -> bool:
        return self._failures_in_company[name] >= _FAILURES_IN_COMPANY

    def note_start(self) -> None:
        self._failed_starts = 0

    def give_up_starting(self, other_workers: int) -> bool:
        """A worker has died before its first report. One lost node can take all that were starting."""
        self._failed_starts += 1
        return self._failed_starts > WORKER_RETRIES + other_workers

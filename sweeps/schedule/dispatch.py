"""Between the pending trials and the executor: it starts trials, takes in their results, and keeps the limits."""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from shiftsweep.errors import InputError, SweepError
from shiftsweep.names import describe_duration
from shiftsweep.results.analysis.cells import describe_trial
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.records import TrialPlan, TrialRecord
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.schedule.compile_gain import is_too_short_to_compile
from shiftsweep.sweeps.schedule.diagnosis import Traces, WorkerFailure, diagnose, stalled_stack
from shiftsweep.sweeps.schedule.interrupts import StopRequest
from shiftsweep.sweeps.schedule.limits import Budget, FailureStreaks
from shiftsweep.sweeps.schedule.listeners.listener import Listener, SweepState
from shiftsweep.sweeps.schedule.pending_trials import PendingTrials
from shiftsweep.sweeps.schedule.progress import Progress
from shiftsweep.sweeps.schedule.retries import RetryPolicy

STALL_SECONDS = 300.0
_SHOW_SECONDS = 0.2

# From the starts of names, and whether their workers have died, to what they left on any node.
CollectTraces = Callable[[list[str], bool], Mapping[str, Traces]]


class Dispatcher:
    """`stopped_by` says which of the spec's limits has ended the sweep."""

    def __init__(
        self, sweep: Sweep, store: Store, pending: PendingTrials, progress: Progress, stop: StopRequest
    ) -> None:
        self.sweep = sweep
        self.store = store
        self.progress = progress
        self.listeners: list[Listener] = []
        self.error: SweepError | None = None
        self.pending = pending
        pending.log.say = progress.say_wrapped
        self.compiles_on_gpu = not is_too_short_to_compile(sweep)
        self.stall_seconds = STALL_SECONDS
        self.budget = Budget(sweep.spec.limits, store)
        self.stopped_by = self.budget.describe_if_spent()
        self.retries = RetryPolicy()
        self.collect_traces: CollectTraces = lambda prefixes, has_died: {}
        self._stop = stop
        self._id = uuid.uuid4().hex[:8]
        self._streaks = FailureStreaks()
        # For each running trial: the share done at its first report, and at its latest.
        self._shares: dict[str, tuple[float, float]] = {}
        # For each that a worker has: since when it has not reported.
        self._silent_since: dict[str, tuple[float, TrialPlan]] = {}
        self._named: set[tuple[str, str]] = set()
        self._cost_done = 0.0
        self._shown_at = 0.0
        self._looked_at = time.monotonic()

    @property
    def stopping(self) -> bool:
        return any(reason is not None for reason in (self.error, self._stop.signal_number, self.stopped_by))

    def abort(self, error: SweepError) -> None:
        self.error = self.error or error

    def watch_name(self, trial_id: str) -> str:
        """Of the trial's files on its node, where another sweep may be running the same trial."""
        return f"shiftsweep-{self._id}-{trial_id}"

    def start_next(self, on_cpu: bool = False) -> TrialPlan | None:
        with self.holding_errors():
            if not self.stopping and (plan := self.pending.take(on_cpu)):
                self.store.write_trial_plan(plan)
                if plan.trial_id in self.pending.failed_before:
                    self.store.forget_record(plan.trial_id)
                return plan
        return None

    def expect_report(self, plan: TrialPlan) -> None:
        """It counts as running from now, since it may hang before its first report."""
        self._silent_since[plan.trial_id] = time.monotonic(), plan
        self.show_progress()

    def advance(self, plan: TrialPlan, share: float) -> None:
        self._shares[plan.trial_id] = (self._shares.get(plan.trial_id, (share,))[0], share)
        self._silent_since[plan.trial_id] = time.monotonic(), plan
        if time.monotonic() - self._shown_at >= _SHOW_SECONDS:
            self.show_progress()

    def keep_watch(self, gpus: float) -> None:
        """Call this often, with the number of GPUs that the sweep holds."""
        with self.holding_errors():
            if self.store.lease_lost.is_set():
                raise SweepError(f"another driver took over {self.store.run_folder} while this one was cut off")
            self.budget.spend(gpus)
            if not self.stopping and (spent := self.budget.describe_if_spent()) and not self.pending.is_over():
                self.stopped_by = spent
        if time.monotonic() - self._looked_at >= self.stall_seconds / 5:
            self._name_stalled()
            self._looked_at = time.monotonic()

    def diagnose(self, message: str, watch_names: list[str]) -> list[WorkerFailure]:
        """The worker of those watches has died, and `message` is Ray's."""
        traces, limit = self.collect_traces(watch_names, True), self.sweep.spec.limits.trial_seconds
        return [diagnose(message, traces.get(name, Traces()), limit) for name in watch_names]

    def lose(self, plan: TrialPlan, failure: WorkerFailure, is_to_blame: bool = True) -> bool:
        """The trial's worker has died. Returns whether to run it again."""
        self._silent_since.pop(plan.trial_id, None)
        with self.holding_errors():
            record = self.store.read_record(plan.trial_id)  # It may have died just after it wrote its result.
            if record is None and not self.stopping:
                saved_step = max((saved.step for saved in self.store.checkpoints(plan.trial_id)), default=0)
                final = self.retries.give_up(plan.trial_id, failure, saved_step, is_to_blame)
                if final is None:
                    title = describe_trial(plan, self.sweep.plan)
                    self.progress.warn(f"the worker of {title} died: {failure.cause}; it goes on from its checkpoint")
                    return True
                record = failure_record(plan, final)
                if seen := self.store.read_running(plan.trial_id):
                    record = replace(record, curves=seen.curves, log=seen.log, timeline=seen.timeline)
                self.store.write_record(record)
            if record:
                self.end(plan, record)
        return False

    def end(self, plan: TrialPlan, record: TrialRecord) -> None:
        """Take in a trial's result."""
        first_share, _ = self._shares.pop(plan.trial_id, (0.0, 0.0))
        self._silent_since.pop(plan.trial_id, None)
        with self.holding_errors():
            if record.status == "done":
                self._cost_done += self.pending.cost(plan.trial_id) * (1 - first_share)
            self.pending.finish(record)
            self.progress.finished += 1
            self.show_progress()
            self.progress.trial_ended(record, self.sweep.plan, self.pending.log.titles.get(plan.trial_id))
            for listener in self.listeners:
                listener.trial_ended(record)
            streak = self._streaks.count(record)
            if streak >= self.sweep.spec.limits.failures and (left := self.pending.give_up(plan.label)):
                self.progress.warn(
                    f"{plan.label} has failed {streak} times in a row in that way, so its other {left:,} "
                    f"trial{'s are' if left > 1 else ' is'} not started; to try more, raise limits.failures"
                )

    def show_progress(self) -> None:
        count, cost_left = self.pending.outstanding()
        cost_done = self._cost_done
        for trial_id, (first_share, share) in self._shares.items():
            cost = self.pending.cost(trial_id)
            cost_done += cost * (share - first_share)
            cost_left -= cost * share
        self.progress.update(count, cost_done, cost_left)
        self._shown_at = time.monotonic()
        state = SweepState(
            trials_left=count,
            ended=self.pending.ended,
            running=list(self._silent_since),
            share_done=self.progress.share_done,
            seconds_left=self.progress.seconds_left,
            run_folder=self.store.run_folder,
            contents=self.pending.contents,
        )
        for listener in self.listeners:
            listener.sweep_advanced(state)

    @contextmanager
    def holding_errors(self) -> Iterator[None]:
        """An error that went straight up would skip the running trials' last checkpoints."""
        try:
            yield
        except SweepError as error:
            self.abort(error)
        except InputError as error:  # A file of the store that cannot be read.
            self.abort(SweepError(str(error)))

    def _name_stalled(self) -> None:
        now = time.monotonic()
        silent = [
            (now - since, plan) for since, plan in self._silent_since.values() if now - since > self.stall_seconds
        ]
        if not silent or self.sweep.spec.limits.trial_seconds:
            return
        found = self.collect_traces([self.watch_name(plan.trial_id) for _, plan in silent], False)
        for seconds, plan in silent:
            prefix = self.watch_name(plan.trial_id)
            stacks = [stalled_stack(traces) for name, traces in found.items() if name.startswith(prefix)]
            if (stack := next(filter(None, stacks), None)) and (plan.trial_id, stack) not in self._named:
                self._named.add((plan.trial_id, stack))
                self.progress.warn(
                    f"{describe_trial(plan, self.sweep.plan)} has made no progress for {describe_duration(seconds)}. "
                    f"limits.trial_seconds would end it. Its stack, innermost call first:\n{stack}"
                )


def failure_record(plan: TrialPlan, failure: WorkerFailure) -> TrialRecord:
    return TrialRecord(
        plan, failure.status, Curves.from_history({}), failure.seconds, failure.cause, failure.details or None
    )

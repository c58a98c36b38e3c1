"""Whether a job that was cut short goes back into the queue."""

from dataclasses import dataclass
from typing import Any

from shiftsweep.results.store.places import PathOrUri, files_under
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.cluster.slurm.commands import Timing

TIME_LIMIT = "it reached its time limit"
PREEMPTED = "it was pre-empted"
REQUEUED = "Slurm requeued it"
# A pre-emption can come at any moment, so one that leaves nothing saved says less than a whole time limit does.
MAX_IDLE_RUNS = 10
MAX_IDLE_RUNS_AT_TIME_LIMIT = 2


def requeue_cause(timing: Timing, was_warned: bool, restarts: int) -> str | None:
    """None if someone has cancelled the job, for which Slurm sends the same SIGTERM as for the other causes.

    `restarts` is the job's count of them when this run began.
    """
    if timing.state == "RUNNING":
        return PREEMPTED if timing.preempted_at else TIME_LIMIT if was_warned else None
    # A job that is cancelled during its grace time ends later than it was pre-empted.
    if timing.preempted_at and timing.ends_at and abs(timing.ends_at - timing.preempted_at) <= 1:
        return PREEMPTED
    if timing.restarts > restarts:  # As after the loss of a node.
        return REQUEUED
    return TIME_LIMIT if timing.reason == "TimeLimit" else None


def saved_work(folder: PathOrUri) -> list[int]:
    """Finished trials, files of rides, and checkpointed steps. Compared as a list, it grows with any progress."""
    store = Store(folder)
    if not store.exists():
        return [0, 0, 0]
    # A failed trial runs again after each requeue, so it is no progress.
    finished = sum(record.status in ("done", "pruned", "diverged") for record in store.read_records().values())
    trials = {name.partition("/")[0] for name in files_under(store.root / "checkpoints")}
    steps = sum(checkpoint.step for trial in trials for checkpoint in store.checkpoints(trial)[:1])
    return [finished, len(files_under(folder / "ridges")), steps]


@dataclass(frozen=True)
class History:
    """The most that the job has had saved at any start, and how many runs in a row have not added to it."""

    most_saved: list[int]
    idle_runs: int

    @classmethod
    def at_start(cls, facts: dict[str, Any], saved: list[int]) -> "History":
        """`facts` are those that the job's earlier runs posted."""
        return cls(**facts["history"]).after_run(saved) if "history" in facts else cls(saved, 0)

    def after_run(self, saved: list[int]) -> "History":
        return History(saved, 0) if saved > self.most_saved else History(self.most_saved, self.idle_runs + 1)

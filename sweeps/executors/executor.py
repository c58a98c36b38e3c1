"""What a sweep needs of the place where it runs."""

from collections.abc import Callable, Collection, Hashable
from typing import Protocol, TypeVar

from shiftsweep.sweeps.executors.task_worker import TaskOrder, TaskResult
from shiftsweep.sweeps.schedule.diagnosis import WorkerFailure

Value = TypeVar("Value")


class Executor(Protocol):
    """A submitted task is known by the handle that `submit` returns."""

    @property
    def slots(self) -> int:
        """How many workers can run at once."""

    @property
    def capacity(self) -> int:
        """How many tasks to keep submitted."""

    @property
    def device(self) -> str:
        """The kind that its workers are meant to use."""

    @property
    def has_other_machines(self) -> bool:
        """If so, they get what this one has cached through the run folder."""

    def describe_nodes(self) -> list[tuple[float, float]]:
        """The CPUs and GPUs of each machine."""

    def gpus_held(self, workers: int) -> float: ...

    def train(self) -> None:
        """Run the pending trials until none is left or the sweep stops, when the running ones save a checkpoint."""

    def share(self, value: Value) -> Callable[[], Value]:
        """A function that gives `value` in a task, and is cheap to send along with many."""

    def submit(self, order: TaskOrder) -> Hashable: ...

    def wait(self, handles: Collection[Hashable]) -> dict[Hashable, TaskResult | WorkerFailure]:
        """Those that have ended or lost their worker. It may be none, so that the caller can notice a stop."""

    def cancel(self, handle: Hashable) -> None: ...

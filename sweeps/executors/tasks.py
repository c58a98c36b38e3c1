"""The one task runner, for the rides of ridge searches and for extracting features."""

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from shiftsweep.sweeps.executors.executor import Executor
from shiftsweep.sweeps.executors.task_worker import TaskOrder, TaskResult, Work
from shiftsweep.sweeps.schedule.diagnosis import WorkerFailure
from shiftsweep.sweeps.schedule.dispatch import Dispatcher
from shiftsweep.sweeps.worker.watchdog import WatchdogOrder


@dataclass(frozen=True)
class Task:
    """`owner` names the larger job that it is part of, and `title` is that job's name for the user.

    `finish` gets its result, which holds a failure if it raised or has lost too many workers.
    """

    owner: str
    title: str
    work: Work
    finish: Callable[[TaskResult], None]
    time_limit: float | None = None


class TaskRunner:
    def __init__(self, dispatcher: Dispatcher, executor: Executor) -> None:
        self.dispatcher = dispatcher
        self.executor = executor
        self._submitted: dict[Hashable, tuple[Task, TaskOrder]] = {}
        self._numbers = itertools.count()

    def run(self, next_task: Callable[[], Task | None]) -> None:
        """Until `next_task` has none to give while none is running, or the sweep stops."""
        dispatcher, executor = self.dispatcher, self.executor
        while not dispatcher.stopping:
            with dispatcher.holding_errors():
                dispatcher.keep_watch(executor.gpus_held(len(self._submitted)))
                while len(self._submitted) < executor.capacity and (task := next_task()):
                    self._submit(task, self._order(task))
                if not self._submitted:
                    break
                for handle, result in executor.wait(self._submitted).items():
                    if handle in self._submitted:  # An earlier result may have cancelled it.
                        self._receive(*self._submitted.pop(handle), result)
        self.cancel()

    def cancel(self, owner: str | None = None) -> None:
        """That owner's tasks, or all. They may never end by themselves."""
        for handle, (task, _) in list(self._submitted.items()):
            if owner in (None, task.owner):
                self.executor.cancel(handle)
                del self._submitted[handle]

    def _order(self, task: Task) -> TaskOrder:
        dispatcher = self.dispatcher
        name = f"{dispatcher.watch_name(task.owner)}-{next(self._numbers)}-task"
        watchdog = WatchdogOrder(name, task.time_limit, dispatcher.stall_seconds)
        return TaskOrder(task.work, dispatcher.sweep.workplace, dispatcher.sweep.spec.resources.cpus, watchdog)

    def _submit(self, task: Task, order: TaskOrder) -> None:
        self._submitted[self.executor.submit(order)] = task, order

    def _receive(self, task: Task, order: TaskOrder, result: TaskResult | WorkerFailure) -> None:
        if isinstance(result, TaskResult):
            task.finish(result)
        elif self.dispatcher.stopping:
            return
        elif failure := self.dispatcher.retries.give_up(order.watchdog.name, result):
            task.finish(TaskResult([], failure=failure))
        else:
            self.dispatcher.progress.warn(f"a worker of {task.title} died: {result.cause}; its task runs again")
            self._submit(task, order)

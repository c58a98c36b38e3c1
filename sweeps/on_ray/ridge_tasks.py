"""Ridge searches on Ray. The driver owns every archive, since a task cannot be launched from inside a trial."""

import itertools
import traceback
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError

from shiftsweep.core.ridge import Problem
from shiftsweep.errors import SweepError, one_line
from shiftsweep.results.analysis.cells import describe_trial
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.records import TrialPlan, TrialRecord
from shiftsweep.sweeps.listeners.throttle import Throttle
from shiftsweep.sweeps.on_ray.assigning import describe_error, order_watch
from shiftsweep.sweeps.on_ray.placement import Placement
from shiftsweep.sweeps.on_ray.ride_worker import RideReport, take_rides
from shiftsweep.sweeps.plan.ridge_resolver import RidgeResolver, problem_key
from shiftsweep.sweeps.schedule.diagnosis import describe_timeout
from shiftsweep.sweeps.schedule.dispatch import WORKER_RETRIES, Dispatcher, failure_record
from shiftsweep.sweeps.worker.ride_order import RideOrder
from shiftsweep.sweeps.worker.stored_search import StoredSearch

_POLL_SECONDS = 0.2
# The methods of one seed follow each other, and share its problem.
_CACHED_PROBLEMS = 8


@dataclass
class _Open:
    search: StoredSearch
    problem_ref: Any
    device: str = "cpu"
    saving: Throttle = field(default_factory=Throttle)


@dataclass(frozen=True)
class _Sent:
    opened: _Open
    order: RideOrder
    watch_name: str
    deaths: int


def run_ridge_tasks(dispatcher: Dispatcher, placement: Placement) -> None:
    _Driver(dispatcher, placement).run()


class _Driver:
    def __init__(self, dispatcher: Dispatcher, placement: Placement) -> None:
        self._dispatcher = dispatcher
        self._placement = placement
        # max_calls=0, or Ray starts a new worker for every task that uses a GPU.
        # max_retries=0, as with any other number Ray retries a task that its memory monitor kills for ever.
        options: dict[str, Any] = {"num_cpus": placement.cpus, "num_gpus": placement.gpus, "max_retries": 0}
        self._task = ray.remote(**options, max_calls=0)(take_rides)
        self._limit = dispatcher.sweep.spec.limits.trial_seconds
        self._open: dict[str, _Open] = {}
        self._tasks: dict[Any, _Sent] = {}
        self._numbers = itertools.count()
        self._problems: dict[str, tuple[Problem, Any]] = {}

    def run(self) -> None:
        dispatcher = self._dispatcher
        while not dispatcher.stopping:
            with dispatcher.holding_errors():
                dispatcher.keep_watch(self._placement.gpus_held(len(self._tasks)))
                self._launch()
                self._warn()
                if not self._tasks:
                    break
                for task in ray.wait(list(self._tasks), timeout=_POLL_SECONDS)[0]:
                    self._receive(task)
        for task in self._tasks:
            ray.cancel(task, force=True)
        for opened in self._open.values():
            with dispatcher.holding_errors():
                self._save(opened)

    def _save(self, opened: _Open) -> None:
        self._dispatcher.store.write_record(opened.search.record(opened.device, is_final=False), is_final=False)

    def _launch(self) -> None:
        """Earlier searches first. Another is opened only when they leave a worker idle."""
        while len(self._tasks) < self._placement.capacity:
            for opened in self._open.values():
                if order := opened.search.next_order(self._placement.slots):
                    self._send(opened, order)
                    break
            else:
                if (plan := self._dispatcher.start_next()) is None:
                    return
                self._begin(plan)

    def _send(self, opened: _Open, order: RideOrder, deaths: int = 0) -> None:
        dispatcher = self._dispatcher
        name = f"{dispatcher.watch_name(opened.search.plan)}-{next(self._numbers)}-ride"
        watching = order_watch(dispatcher, name), opened.search.seconds if self._limit else 0.0
        task = self._task.remote(
            order, [opened.problem_ref], dispatcher.sweep.workplace, self._placement.cpus, *watching
        )
        self._tasks[task] = _Sent(opened, order, name, deaths)

    def _begin(self, plan: TrialPlan) -> None:
        try:
            problem, reference = self._problem(plan)
            search = StoredSearch(plan, problem, self._dispatcher.store)
        except SweepError:
            raise
        except Exception as error:
            self._fail(plan, one_line(error), traceback.format_exc())
            return
        for warning in search.warnings:
            self._dispatcher.progress.warn(warning)
        self._open[plan.trial_id] = _Open(search, reference)
        self._review(self._open[plan.trial_id])

    def _problem(self, plan: TrialPlan) -> tuple[Problem, Any]:
        resolver = self._dispatcher.sweep.resolver
        assert isinstance(resolver, RidgeResolver)
        key = content_id([problem_key(plan.config.sections), plan.seed])
        if key not in self._problems:
            problem = resolver.build(plan.config.sections, plan.seed)
            shared = [entry for entry in self._problems.values() if entry[0] is problem]
            entry = shared[0] if shared else (problem, ray.put(problem))
            self._problems = dict([*self._problems.items(), (key, entry)][-_CACHED_PROBLEMS:])
        return self._problems[key]

    def _receive(self, task: Any) -> None:
        sent = self._tasks.pop(task)
        opened = sent.opened
        try:
            report: RideReport = ray.get(task)
        except RayError as error:
            self._lose(sent, error)
            return
        opened.device = report.device
        self._warn(report.device)
        if report.rides:
            opened.search.add(report.rides)
        if report.error:
            self._fail(opened.search.plan, report.error, report.traceback)
        else:
            self._review(opened)

    def _lose(self, sent: _Sent, error: RayError) -> None:
        dispatcher, plan, deaths = self._dispatcher, sent.opened.search.plan, sent.deaths + 1
        (death,) = dispatcher.diagnose(describe_error(error), [sent.watch_name])
        if dispatcher.stopping:
            return
        if death.is_final or deaths > WORKER_RETRIES:
            self._end(failure_record(plan, death, deaths))
        else:
            title = describe_trial(plan, dispatcher.sweep.plan)
            dispatcher.progress.warn(f"a worker of {title} died: {death.cause}; its rides are taken again")
            self._send(sent.opened, sent.order, deaths)

    def _warn(self, device: str | None = None) -> None:
        for warning in self._placement.new_warnings(device):
            self._dispatcher.progress.warn(warning)

    def _review(self, opened: _Open) -> None:
        dispatcher, search = self._dispatcher, opened.search
        if search.is_over:
            self._end(search.record(opened.device, is_final=True))
            return
        if self._limit and search.seconds >= self._limit:
            cause = describe_timeout(self._limit)
            self._end(TrialRecord(search.plan, "timed_out", Curves.from_history({}), search.seconds, cause))
            return
        dispatcher.advance(search.plan, search.progress)
        opened.saving.run(lambda: self._save(opened))

    def _fail(self, plan: TrialPlan, cause: str, trace: str | None) -> None:
        self._end(TrialRecord(plan, "failed", Curves.from_history({}), error=cause, traceback=trace))

    def _end(self, record: TrialRecord) -> None:
        opened = self._open.pop(record.plan.trial_id, None)
        for task in [task for task, sent in self._tasks.items() if sent.opened is opened]:
            ray.cancel(task, force=True)  # It may never end by itself.
            del self._tasks[task]
        self._dispatcher.store.write_record(record)
        self._dispatcher.end(record.plan, record)

"""Ridge searches as tasks. The driver owns every archive, since a Ray task cannot be launched from inside a trial."""

import traceback
import uuid
from dataclasses import dataclass, field
from functools import partial

from shiftsweep.core.ridge import Problem
from shiftsweep.errors import SweepError, one_line
from shiftsweep.results.analysis.cells import describe_trial
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.records import TrialPlan, TrialRecord
from shiftsweep.sweeps.executors.ride_worker import SharedProblem, take_rides
from shiftsweep.sweeps.executors.task_worker import TaskResult
from shiftsweep.sweeps.executors.tasks import Task, TaskRunner
from shiftsweep.sweeps.plan.resolving.ridge_resolver import RidgeResolver, problem_key
from shiftsweep.sweeps.schedule.diagnosis import WorkerFailure, describe_timeout
from shiftsweep.sweeps.schedule.dispatch import failure_record
from shiftsweep.sweeps.schedule.listeners.listener import Throttle
from shiftsweep.sweeps.worker.assignment import RideOrder
from shiftsweep.sweeps.worker.building import build_problem
from shiftsweep.sweeps.worker.stored_search import StoredSearch

# The methods of one seed follow each other, and share its problem.
_CACHED_PROBLEMS = 8


@dataclass
class _Open:
    search: StoredSearch
    problem: SharedProblem
    device: str = "cpu"
    saving: Throttle = field(default_factory=Throttle)


class RidgeSearches:
    def __init__(self, runner: TaskRunner) -> None:
        self._runner = runner
        self._dispatcher = runner.dispatcher
        self._limit = runner.dispatcher.sweep.spec.limits.trial_seconds
        self._open: dict[str, _Open] = {}
        self._problems: dict[str, tuple[Problem, SharedProblem]] = {}

    def run(self) -> None:
        self._runner.run(self._next_task)
        for opened in self._open.values():
            with self._dispatcher.holding_errors():
                self._save(opened)

    def _next_task(self) -> Task | None:
        """Earlier searches first. Another is opened only when they leave a worker idle."""
        while True:
            for opened in self._open.values():
                if order := opened.search.next_order(self._runner.executor.slots):
                    return self._task(opened, order)
            if (plan := self._dispatcher.start_next()) is None:
                return None
            self._begin(plan)

    def _task(self, opened: _Open, order: RideOrder) -> Task:
        plan = opened.search.plan
        work = partial(take_rides, order, opened.problem, opened.search.seconds if self._limit else 0.0)
        title = describe_trial(plan, self._dispatcher.sweep.plan)
        return Task(plan.trial_id, title, work, partial(self._receive, opened), self._limit)

    def _begin(self, plan: TrialPlan) -> None:
        self._dispatcher.expect_report(plan)
        try:
            problem, shared = self._problem(plan)
            search = StoredSearch(plan, problem, self._dispatcher.store)
        except SweepError:
            raise
        except Exception as error:
            self._end(failure_record(plan, WorkerFailure(one_line(error), traceback.format_exc())))
            return
        for warning in search.warnings:
            self._dispatcher.progress.warn(warning)
        self._open[plan.trial_id] = _Open(search, shared)
        self._review(self._open[plan.trial_id])

    def _problem(self, plan: TrialPlan) -> tuple[Problem, SharedProblem]:
        resolver = self._dispatcher.sweep.resolver
        assert isinstance(resolver, RidgeResolver)
        key = content_id([problem_key(plan.config.sections), plan.seed])
        if key not in self._problems:
            problem = build_problem(plan, resolver)
            entry = next((entry for entry in self._problems.values() if entry[0] is problem), None)
            entry = entry or (problem, SharedProblem(uuid.uuid4().hex, self._runner.executor.share(problem)))
            self._problems = dict([*self._problems.items(), (key, entry)][-_CACHED_PROBLEMS:])
        return self._problems[key]

    def _receive(self, opened: _Open, result: TaskResult) -> None:
        opened.device = result.device
        if result.outputs:
            opened.search.add(result.outputs)
        if result.failure:
            self._end(failure_record(opened.search.plan, result.failure))
        else:
            self._review(opened)

    def _review(self, opened: _Open) -> None:
        search = opened.search
        if search.is_over:
            self._end(search.record(opened.device, is_final=True))
        elif self._limit and search.seconds >= self._limit:
            timeout = WorkerFailure(describe_timeout(self._limit), status="timed_out", seconds=search.seconds)
            self._end(failure_record(search.plan, timeout))
        else:
            self._dispatcher.advance(search.plan, search.progress)
            opened.saving.run(lambda: self._save(opened))

    def _save(self, opened: _Open) -> None:
        self._dispatcher.store.write_record(opened.search.record(opened.device, is_final=False), is_final=False)

    def _end(self, record: TrialRecord) -> None:
        self._open.pop(record.plan.trial_id, None)
        self._runner.cancel(record.plan.trial_id)
        self._dispatcher.store.write_record(record)
        self._dispatcher.end(record.plan, record)

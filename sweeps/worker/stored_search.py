"""A ridge search whose rides are kept in the run folder, so that it picks up where it was cut off."""

import time

import torch
from torch import Tensor

from shiftsweep.core.ridge import Problem
from shiftsweep.core.ridge.archive import Archive
from shiftsweep.core.ridge.problem import names_solutions
from shiftsweep.core.ridge.rides import START, Job, Ride, departure
from shiftsweep.core.ridge.settings import RidgeSettings
from shiftsweep.results.report.tables.solutions import RideFiles
from shiftsweep.results.store.columns import flat_settings
from shiftsweep.results.store.records import RidgeRecord, TrialPlan
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.worker.assignment import RideOrder
from shiftsweep.sweeps.worker.ridge_record import describe_search, name_metrics, ride_rows, search_curves

# Rides share a task until it is about this long, since a task costs a few milliseconds and a file.
_TASK_SECONDS = 0.3
# The driver keeps these of each ride in memory, and reads parameters from disk when it needs them.
_SMALL_TENSORS = ("end_sketch", "solution_sketch", "predictions")


class StoredSearch:
    def __init__(self, plan: TrialPlan, problem: Problem, store: Store) -> None:
        self.plan = plan
        self.problem = problem
        config = plan.config
        self._settings = RidgeSettings(**config.method.settings)
        self._archive = Archive(config.method.name, self._settings, plan.seed, names_solutions(problem))
        self._files = RideFiles(store.run_folder, str(plan.rides_id))
        self._stored = self._files.read_facts()
        self._reused = 0
        self._untaken: list[Job] = []
        self._started = time.monotonic()
        self._out_of_time = False
        self._timed = (0, 0.0)
        self._replay()

    @property
    def warnings(self) -> list[str]:
        return self._files.warnings

    @property
    def is_over(self) -> bool:
        return self._archive.is_over

    @property
    def progress(self) -> float:
        return len(self._archive.rides) / self._settings.rides

    @property
    def seconds(self) -> float:
        return sum(ride.seconds for ride in (self._archive.start, *self._archive.rides) if ride)

    def next_order(self, slots: int) -> RideOrder | None:
        if not self._untaken:
            return None
        count, seconds = self._timed
        short_enough = int(_TASK_SECONDS * count / seconds) if seconds else 1
        size = max(1, min(short_enough, -(-len(self._untaken) // slots)))
        jobs, self._untaken = self._untaken[:size], self._untaken[size:]
        parents = {name: self._tensors(name, ("end", "ridges")) for name in {job.parent for job in jobs if job.depth}}
        given = [(job, departure(job, parents.get(job.parent, {}))) for job in jobs]
        return RideOrder(self.plan.config.method.name, self._settings, self.plan.seed, given, self.plan.config.dtype)

    def add(self, rides: list[Ride]) -> None:
        for ride in rides:
            name_metrics(ride, flat_settings(self.plan.config))
        self._files.write(
            [(ride.as_json(), {name: t.contiguous().numpy() for name, t in ride.tensors.items()}) for ride in rides]
        )
        for ride in rides:
            ride.tensors = {name: tensor for name, tensor in ride.tensors.items() if name in _SMALL_TENSORS}
            if ride.fingerprint != START:
                self._timed = (self._timed[0] + 1, self._timed[1] + ride.seconds)
            self._archive.add(ride)
        self._replay()
        limit = self._settings.max_seconds
        if limit and self._archive.rides and time.monotonic() - self._started > limit and self._untaken:
            self._out_of_time = True
            self._archive.close(self._untaken)
            self._untaken = []

    def record(self, device: str, is_final: bool) -> RidgeRecord:
        archive = self._archive
        search = describe_search(archive, self.problem, self._out_of_time) if is_final else {}
        diverged = is_final and archive.best is None
        return RidgeRecord(
            self.plan,
            "diverged" if diverged else "done",
            search_curves(archive, self.problem.solution_count, search.get("disagreement")),
            seconds=self.seconds,
            error="no ride ended with a finite loss and validation score" if diverged else None,
            resumed_from=self._reused,
            device=device,
            search=search,
            rides=ride_rows(archive, self._files.file_of),
        )

    def _replay(self) -> None:
        """Answer from the stored rides whatever the archive asks for next."""
        while self._archive.ready:
            job = self._archive.take()
            if facts := self._stored.get(job.fingerprint):
                self._archive.add(Ride(**facts, tensors=self._tensors(job.fingerprint, _SMALL_TENSORS)))
                self._reused += job.depth > 0
            else:
                self._untaken.append(job)

    def _tensors(self, fingerprint: str, names: tuple[str, ...]) -> dict[str, Tensor]:
        return {name: torch.tensor(array) for name, array in self._files.read_arrays(fingerprint, names).items()}

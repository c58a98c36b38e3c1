"""The search tree: which ride comes next, and which solutions are the same."""

import heapq
import math
from collections import deque
from collections.abc import Iterable

import torch
from torch import Tensor

from shiftsweep.core.ridge.rides import START, Job, Ride
from shiftsweep.core.ridge.settings import RidgeSettings
from shiftsweep.core.seeding import derive_seed

# The default of `min_disagreement`. Two runs of SGD on MNIST differ on about 2% of the rows.
MIN_DISAGREEMENT = 0.05


class Archive:
    """Hands out jobs and takes their rides back in any order, with the same outcome.

    Rides are entered in the order that they were handed out. Ride n is chosen from the ridges known
    after ride n − `parallel`. Breadth-first needs no such window, as new ridges join the back of the queue.

    `rides` lists the entered rides, and `solutions` the first ride to reach each distinct solution.
    `same_as` maps a ride that reached a known solution to the ride that found it. `predicts_as` maps
    each ride that reached a solution, if it has predictions, to the first that predicts nearly the same.
    """

    def __init__(self, method: str, settings: RidgeSettings, seed: int, by_identity: bool) -> None:
        self._method = method
        self._settings = settings
        self._seed = seed
        self._by_identity = by_identity
        self._window = settings.parallel if method == "ridge_rider" and settings.order != "breadth_first" else math.inf
        self._frontier: list[tuple[float, int, Job]] = [(0.0, 0, Job())]
        self._queued = 1
        self._handed_out = -1  # The start is not a ride.
        self._open: deque[Job] = deque()
        self._waiting: dict[str, Ride] = {}
        self._ready: deque[Job] = deque()
        self._ends = _Points(settings.merge_tolerance)
        self._points = _Points(settings.merge_tolerance)
        self._named: dict[str, str] = {}
        self.start: Ride | None = None
        self.rides: list[Ride] = []
        self.solutions: list[Ride] = []
        self.same_as: dict[str, str] = {}
        self.predicts_as: dict[str, str] = {}
        self._predictors: list[Ride] = []
        self._choose()

    @property
    def is_over(self) -> bool:
        return not self._open

    @property
    def ready(self) -> int:
        """How many jobs can be taken now."""
        return len(self._ready)

    @property
    def best(self) -> Ride | None:
        """The ride whose solution has the best validation score; the earliest in a tie."""
        scored = (ride for ride in self.rides if math.isfinite(ride.validation))
        return max(scored, key=lambda ride: ride.validation, default=None)

    def __getitem__(self, fingerprint: str) -> Ride:
        rides = {ride.fingerprint: ride for ride in self.rides}
        if fingerprint not in rides:
            raise KeyError(f"no ride has the fingerprint {fingerprint!r}; the first are {', '.join(list(rides)[:8])}")
        return rides[fingerprint]

    def take(self) -> Job:
        return self._ready.popleft()

    def add(self, ride: Ride) -> None:
        self._waiting[ride.fingerprint] = ride
        self._enter_waiting()

    def close(self, unstarted: Iterable[Job] = ()) -> None:
        """Start nothing more. Jobs that were taken can still be added, except the `unstarted` ones."""
        dropped = {*self._ready, *unstarted}
        self._open = deque(job for job in self._open if job not in dropped)
        self._ready.clear()
        self._window = 0
        self._enter_waiting()

    def _enter_waiting(self) -> None:
        while self._open and self._open[0].fingerprint in self._waiting:
            self._enter(self._waiting.pop(self._open.popleft().fingerprint))
            self._choose()

    def _choose(self) -> None:
        while self._frontier and self._handed_out < self._settings.rides and len(self._open) < self._window:
            job = heapq.heappop(self._frontier)[2]
            self._handed_out += 1
            self._open.append(job)
            self._ready.append(job)

    def _enter(self, ride: Ride) -> None:
        if ride.fingerprint == START:
            self.start = ride
        else:
            self.rides.append(ride)
            self._merge(ride)
        if self._method != "ridge_rider":
            jobs = [Job(index=index) for index in range(self._settings.rides if ride is self.start else 0)]
        elif ride.ridges and self._ends.match(ride.fingerprint, ride.tensors["end_sketch"]) is None:
            jobs = [
                Job(ride.fingerprint, index, int(sign), value)
                for index, (value, downhill) in enumerate(ride.ridges)
                for sign in (downhill, -downhill)
            ]
        else:
            jobs = []
        for job in jobs:
            heapq.heappush(self._frontier, (self._priority(job, ride), self._queued, job))
            self._queued += 1

    def _merge(self, ride: Ride) -> None:
        if not math.isfinite(ride.loss) or (self._by_identity and ride.identity is None):
            return
        if self._settings.max_loss is not None and ride.loss > self._settings.max_loss:
            return
        if "predictions" in ride.tensors:
            self._compare_predictions(ride)
        if ride.identity is not None:
            first: str | None = self._named.setdefault(ride.identity, ride.fingerprint)
        else:
            first = self._points.match(ride.fingerprint, ride.tensors["solution_sketch"])
        if first is None or first == ride.fingerprint:
            self.solutions.append(ride)
        else:
            self.same_as[ride.fingerprint] = first

    def _compare_predictions(self, ride: Ride) -> None:
        if (namesake := self._named.get(ride.identity or "")) in self.predicts_as:  # The problem calls them equal.
            self.predicts_as[ride.fingerprint] = self.predicts_as[namesake]
            return
        given = self._settings.min_disagreement
        limit, own = MIN_DISAGREEMENT if given is None else given, ride.tensors["predictions"]
        alike = (other for other in self._predictors if disagreement(own, other.tensors["predictions"]) <= limit)
        if (first := next(alike, ride)) is ride:
            self._predictors.append(ride)
        self.predicts_as[ride.fingerprint] = first.fingerprint

    def _priority(self, job: Job, parent: Ride) -> float:
        """Lower goes first, and ties go in the order of arrival."""
        order = self._settings.order if self._method == "ridge_rider" else "breadth_first"
        if order == "random":
            return derive_seed(self._seed, "order", job.fingerprint)
        priority = {
            "breadth_first": 0.0,
            "depth_first": -job.depth,
            "lowest_loss": parent.loss,
            "validation": -parent.validation,
        }[order]
        return math.inf if math.isnan(priority) else priority


def disagreement(first: Tensor, second: Tensor) -> float:
    """The share of predictions that differ."""
    return int(torch.count_nonzero(first != second)) / max(1, len(first)) if first.shape == second.shape else 1.0


class _Points:
    """Points are equal within a share of their length, or within that much if they are short."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._names: list[str] = []
        self._rows = torch.empty(0, 0, dtype=torch.float64)

    def match(self, name: str, point: Tensor) -> str | None:
        """The name of an equal point. If there is none, this one is remembered."""
        count = len(self._names)
        if count:
            distance, nearest = (self._rows[:count] - point).norm(dim=1).min(dim=0)
            if distance <= self._tolerance * max(1.0, float(point.norm())):
                return self._names[int(nearest)]
        if count == len(self._rows):
            self._rows = torch.cat([self._rows.view(count, len(point)), point.expand(count + 1, -1)])
        self._rows[count] = point
        self._names.append(name)
        return None

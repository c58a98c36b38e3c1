"""A whole ridge search in this process."""

import time
from typing import Any

from torch import Tensor

from shiftsweep.core.ridge.archive import Archive
from shiftsweep.core.ridge.diagnosis import check_problem
from shiftsweep.core.ridge.problem import Problem, names_solutions
from shiftsweep.core.ridge.rides import departure, take_ride
from shiftsweep.core.ridge.settings import RIDGE_METHODS, RidgeSettings, resolve_settings
from shiftsweep.names import require_name


def ridge_search(problem: Problem, method: str = "ridge_rider", *, seed: int = 0, **settings: Any) -> Archive:
    """Search `problem` without Ray. The rides are the same as those of a sweep with this seed.

    The result has `rides`, `solutions` and `best`, and `[fingerprint]` gives one ride. A ride has `fingerprint`,
    `parent`, `eigenvalue`, `loss`, `validation`, `metrics`, `stop_reason`, `gradients` and the tensor `solution`.
    """
    method = require_name("method", "method", method, RIDGE_METHODS)
    parameters = check_problem(problem)
    resolved = RidgeSettings(**resolve_settings(method, {**problem.defaults, **settings}, parameters))
    archive = Archive(method, resolved, seed, names_solutions(problem))
    tensors: dict[str, dict[str, Tensor]] = {}
    started = time.monotonic()
    while archive.ready:
        job = archive.take()
        ride = take_ride(problem, method, resolved, seed, job, departure(job, tensors.get(job.parent, {})))
        tensors[ride.fingerprint] = ride.tensors
        archive.add(ride)
        if archive.rides and resolved.max_seconds and time.monotonic() - started > resolved.max_seconds:
            archive.close()
    return archive

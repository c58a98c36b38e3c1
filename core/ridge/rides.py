"""One unit of a search's work, and what it finds. A ride depends only on its fingerprint and the seed."""

import math
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from shiftsweep.core.engine.arithmetic import gpu_arithmetic, repeatable_attention
from shiftsweep.core.ridge.curvature import Cost
from shiftsweep.core.ridge.descent import descend, find_saddle
from shiftsweep.core.ridge.eigenpairs import find_ridges, random_like
from shiftsweep.core.ridge.problem import Problem, initial_point
from shiftsweep.core.ridge.replayed_curvature import Curvatures
from shiftsweep.core.ridge.riding import Trace, begin, loss_at, ride_at_random, ride_ridge, validation_at
from shiftsweep.core.ridge.settings import RidgeSettings
from shiftsweep.core.seeding import global_stream, stream
from shiftsweep.errors import InputError

# The fingerprint of the point that all first rides leave from.
START = ""
_SKETCH_SIZE = 256


@dataclass(frozen=True)
class Job:
    """Ride ridge `index` of the parent's end in the direction `sign`. A baseline's job has only an index."""

    parent: str = START
    index: int | None = None
    sign: int = 0
    eigenvalue: float | None = None

    @property
    def fingerprint(self) -> str:
        """The index and sign chosen at each branching, such as `0+/2-`."""
        if self.index is None:
            return START
        choice = f"{self.index}{'-+'[self.sign > 0]}" if self.sign else f"run{self.index}"
        return f"{self.parent}/{choice}" if self.parent else choice

    @property
    def depth(self) -> int:
        return 0 if self.index is None else self.fingerprint.count("/") + 1


@dataclass
class Ride:
    """`loss`, `validation` and `metrics` are those of the solution, which is the end after the finish.

    `ridges` has the eigenvalue and the downhill sign of each ridge that leaves the end. `tensors` has
    `end`, `solution`, those `ridges`, a short sketch of each point, and perhaps `predictions`.
    `gradients` is the cost of the ride, its branching and its finish, in gradients on one batch.
    """

    fingerprint: str
    parent: str
    depth: int
    eigenvalue: float | None
    stop_reason: str
    losses: list[float]
    path: list[list[float]]
    products: int
    loss: float = math.nan
    validation: float = math.nan
    metrics: dict[str, float] = field(default_factory=dict)
    identity: str | None = None
    strategy: list[float] | None = None
    finished: bool = False
    solution_point: list[float] | None = None
    ridges: list[list[float]] = field(default_factory=list)
    spectrum: list[float] = field(default_factory=list)
    gradient_norm: float | None = None
    seconds: float = 0.0
    gradients: float = math.nan
    tensors: dict[str, Tensor] = field(default_factory=dict, repr=False)

    @property
    def solution(self) -> Tensor:
        return self.tensors["solution"]

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "tensors"}


def departure(job: Job, parent: dict[str, Tensor]) -> dict[str, Tensor]:
    """The little of its parent's tensors that a job needs."""
    if job.index is None or not job.sign:
        return {"start": parent["end"]} if parent else {}
    return {"start": parent["end"], "direction": job.sign * parent["ridges"][job.index]}


def take_ride(
    problem: Problem, method: str, settings: RidgeSettings, seed: int, job: Job, given: dict[str, Tensor]
) -> Ride:
    started = time.perf_counter()
    device = initial_point(problem, seed).device
    given = {name: tensor.to(device) for name, tensor in given.items()}
    # A stream for each part, so that one's settings do not move another's draws.
    riding, branching, finishing = (stream(seed, part, job.fingerprint) for part in ("ride", "branch", "finish"))
    # A replayed convolution picks its kernel at capture, which by default would be one with TF32.
    arithmetic = gpu_arithmetic(None) if device.type == "cuda" else nullcontext()
    attention = repeatable_attention() if device.type == "cuda" else nullcontext()
    with global_stream(seed, "problem", job.fingerprint, device=device), torch.enable_grad(), arithmetic, attention:
        trace = _travel(problem, method, settings, job, given, riding)
        ride = Ride(
            job.fingerprint,
            job.parent,
            job.depth,
            job.eigenvalue,
            trace.stop_reason,
            trace.losses,
            trace.path,
            trace.products,
        )
        tensors = {"end": trace.end, "solution": trace.end}
        is_stuck = trace.stop_reason in ("solved", "not_finite") or (job.depth > 0 and len(trace.losses) == 1)
        if method == "ridge_rider" and job.depth < settings.max_depth and (job.depth == 0 or not is_stuck):
            tensors |= _branch(problem, settings, ride, trace, branching)
        if job.depth > 0 and {"every_ride": True, "leaves": not ride.ridges, "never": False}[settings.finish_at]:
            tensors["solution"], ride.finished = descend(problem, trace.end, settings, finishing, trace.cost), True
        tensors |= _assess(problem, ride, tensors["solution"])
    tensors |= {f"{name}_sketch": sketch(tensors[name]) for name in ("end", "solution")}
    ride.tensors = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    ride.gradients = trace.cost.on_batches + problem.batches_in_loss * trace.cost.on_loss
    ride.seconds = time.perf_counter() - started
    return ride


def sketch(theta: Tensor) -> Tensor:
    """A count sketch: short, but with nearly the same distances, so an archive can compare many points."""
    point = theta.detach().cpu().double()
    if len(point) <= _SKETCH_SIZE:
        return point.clone()
    signs = 2 * torch.randint(2, point.shape, generator=stream(0, "sketch")) - 1
    return torch.nn.functional.pad(point * signs, (0, -len(point) % _SKETCH_SIZE)).view(-1, _SKETCH_SIZE).sum(dim=0)


def _travel(
    problem: Problem, method: str, settings: RidgeSettings, job: Job, given: dict[str, Tensor], random: torch.Generator
) -> Trace:
    if job.index is None:
        cost, needs_saddle = Cost(), method not in ("gradient_descent", "random_restarts")
        trace = begin(problem, find_saddle(problem, settings, cost) if needs_saddle else problem.initial().detach())
        trace.cost = cost
        if not math.isfinite(trace.losses[0]):
            raise InputError(
                f"the loss is {trace.losses[0]} where the search for the saddle ended; try saddle_steps: 0"
            )
        return trace
    if method == "ridge_rider":
        return ride_ridge(problem, given["start"], given["direction"], settings, random)
    if method == "random_directions":
        return ride_at_random(problem, given["start"], settings, random)
    if method == "random_restarts":
        start = problem.restart()
        if not isinstance(start, Tensor) or start.shape != given["start"].shape:
            raise InputError("`restart` must return a tensor of the same shape as `initial` does")
    else:
        noise = settings.start_noise if method == "gradient_descent" else settings.saddle_noise
        start = given["start"] + noise * random_like(given["start"], random)
    trace = begin(problem, start.detach().to(given["start"]))
    trace.stop_reason = "no_ride"
    return trace


def _branch(
    problem: Problem, settings: RidgeSettings, ride: Ride, trace: Trace, random: torch.Generator
) -> dict[str, Tensor]:
    curvature = Curvatures(problem.loss, may_replay=settings.hessian != "exact")(trace.end)
    try:
        found = find_ridges(curvature, settings, random)
    except FloatingPointError as error:
        if ride.depth == 0:
            raise InputError(f"{error} at the start, so the loss is not twice differentiable there") from error
        return {}
    ride.products += curvature.products
    trace.cost.add(curvature.products)
    derivatives = (found.vectors @ curvature.gradient).tolist()
    ride.ridges = [
        [value, -1 if derivative > 0 else 1] for value, derivative in zip(found.values, derivatives, strict=True)
    ]
    if ride.depth == 0:
        ride.spectrum, ride.gradient_norm = found.spectrum, float(curvature.gradient.norm())
        if not found.values:
            raise InputError(
                f"there is no ridge to ride: the start has no negative curvature (its lowest eigenvalue is "
                f"{found.spectrum[0]:.3g}). The loss may be convex, or the start a minimum; start nearer to "
                "a symmetric point, such as small weights"
            )
    return {"ridges": found.vectors}


def _assess(problem: Problem, ride: Ride, solution: Tensor) -> dict[str, Tensor]:
    ride.loss = loss_at(problem.loss, solution)
    if not math.isfinite(ride.loss):
        ride.stop_reason = "not_finite"
        return {}
    ride.validation = validation_at(problem, solution)
    ride.metrics = {str(name): float(value) for name, value in problem.metrics(solution).items()}
    identity, strategy = problem.identify(solution), problem.strategy(solution)
    ride.identity = None if identity is None else str(identity)
    ride.strategy = None if strategy is None else strategy.tolist()
    ride.solution_point = solution.tolist() if len(solution) == 2 else None
    predictions = problem.predictions(solution)
    return {} if predictions is None else {"predictions": predictions.flatten()}

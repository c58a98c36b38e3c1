"""Following one ridge until an EndRide rule stops it."""

import math
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from shiftsweep.core.ridge.curvature import Cost, Loss
from shiftsweep.core.ridge.eigenpairs import random_like, track
from shiftsweep.core.ridge.problem import Problem
from shiftsweep.core.ridge.replayed_curvature import Curvatures
from shiftsweep.core.ridge.settings import RidgeSettings


@dataclass
class Trace:
    """`losses` and, for two parameters, `path` have an entry for the start and for each step.

    docs/reference/components.md explains each `stop_reason`.
    """

    end: Tensor
    stop_reason: str = "step_limit"
    losses: list[float] = field(default_factory=list)
    path: list[list[float]] = field(default_factory=list)
    products: int = 0
    cost: Cost = field(default_factory=Cost)

    def arrive(self, theta: Tensor, loss: float) -> None:
        self.end = theta
        self.losses.append(loss)
        if len(theta) == 2:
            self.path.append(theta.tolist())


def ride_ridge(
    problem: Problem, start: Tensor, direction: Tensor, settings: RidgeSettings, generator: torch.Generator
) -> Trace:
    loss = _step_loss(problem, settings, generator)
    curvature_at = Curvatures(loss, may_replay=settings.hessian != "exact" and not settings.resample)
    trace = _ride(problem, start, direction, settings, curvature_at)
    return trace if curvature_at.were_right(trace.end) else _ride(problem, start, direction, settings, curvature_at)


def _ride(
    problem: Problem, start: Tensor, direction: Tensor, settings: RidgeSettings, curvature_at: Curvatures
) -> Trace:
    trace = begin(problem, start)
    for step in range(settings.ride_steps):
        theta = trace.end + _length(settings, step) * direction
        curvature = curvature_at(theta)
        trace.cost.add(on_batch=settings.resample)
        if not math.isfinite(curvature.loss):
            return _stop(trace, "not_finite")
        # Losses on different batches cannot be compared.
        if settings.stop_on_rise and not settings.resample and curvature.loss > trace.losses[-1]:
            return _stop(trace, "loss_rose")
        trace.arrive(theta, curvature.loss)
        if problem.solved(theta):
            return _stop(trace, "solved")
        if step + 1 == settings.ride_steps:
            break
        previous = direction
        try:
            value, direction = track(curvature, previous, settings)
        except FloatingPointError:
            return _stop(trace, "not_finite")
        trace.products += curvature.products
        trace.cost.add(curvature.products, gradients=0, on_batch=settings.resample)
        if settings.stop_on_flat and value >= 0:
            return _stop(trace, "curvature_ended")
        if settings.follow == "overlap" and direction @ previous < settings.min_overlap:
            return _stop(trace, "ridge_lost")
    return trace


def ride_at_random(problem: Problem, start: Tensor, settings: RidgeSettings, generator: torch.Generator) -> Trace:
    """The same steps along one random direction. With `resample`, along a new one each time, signed downhill."""
    trace = begin(problem, start)
    direction = random_like(start, generator)
    for step in range(settings.ride_steps):
        loss = _step_loss(problem, settings, generator)
        trace.cost.add(on_batch=settings.resample)
        if settings.resample:
            here, direction = trace.end.clone().requires_grad_(), random_like(start, generator)
            direction *= -(torch.autograd.grad(loss(here), here)[0] @ direction).sign()
        theta = trace.end + _length(settings, step) * torch.nn.functional.normalize(direction, dim=0)
        if not math.isfinite(value := loss_at(loss, theta)):
            return _stop(trace, "not_finite")
        trace.arrive(theta, value)
        if problem.solved(theta):
            return _stop(trace, "solved")
    return trace


def begin(problem: Problem, start: Tensor) -> Trace:
    trace = Trace(start)
    trace.arrive(start, loss_at(problem.loss, start))
    return trace


def loss_at(loss: Loss, theta: Tensor) -> float:
    # Not under no_grad: a loss may take gradients of its own.
    return float(loss(theta.detach().requires_grad_()).detach())


def validation_at(problem: Problem, theta: Tensor) -> float:
    has_validation = type(problem).validation is not Problem.validation
    return float(problem.validation(theta)) if has_validation else -loss_at(problem.loss, theta)


def _stop(trace: Trace, reason: str) -> Trace:
    trace.stop_reason = reason
    return trace


def _length(settings: RidgeSettings, step: int) -> float:
    return settings.step_size * (1 - step / settings.ride_steps if settings.step_decay else 1)


def _step_loss(problem: Problem, settings: RidgeSettings, generator: torch.Generator) -> Loss:
    return partial(problem.batch_loss, generator=generator) if settings.resample else problem.loss

"""Checking that a problem can be ridden at all, before any work is spent on it."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from shiftsweep.core.datasets.splits import digest_tensors
from shiftsweep.core.ridge.curvature import Curvature
from shiftsweep.core.ridge.eigenpairs import random_like
from shiftsweep.core.ridge.problem import Problem, initial_point
from shiftsweep.core.ridge.riding import loss_at, validation_at
from shiftsweep.core.seeding import global_stream, stream
from shiftsweep.errors import InputError


def check_problem(problem: Problem) -> int:
    """Returns the number of parameters."""
    if not isinstance(problem, Problem):
        raise InputError(f"the problem must be an instance of shiftsweep.core.ridge.Problem, not {problem!r:.80}")
    with global_stream(0, "check"):
        return _check(problem)


def _check(problem: Problem) -> int:
    theta = problem.initial()
    if not isinstance(theta, Tensor) or theta.ndim != 1 or theta.dtype not in (torch.float32, torch.float64):
        raise InputError("`initial` must return one flat tensor of float32 or float64")
    with torch.enable_grad():
        value = problem.loss(theta.detach().requires_grad_())
    if not isinstance(value, Tensor) or value.numel() != 1:
        raise InputError("`loss` must return a tensor that holds one number")
    if not math.isfinite(loss := float(value.detach())):
        raise InputError(f"the loss is not finite at the start: it is {loss}")
    if not value.requires_grad:
        raise InputError("the loss is not differentiable: it has no gradient with respect to the parameters")
    try:
        curvature = Curvature(problem.loss, theta)
        product = curvature(random_like(theta, stream(0, "check")))
    except RuntimeError as error:
        raise InputError(f"the loss is not twice differentiable: {str(error).splitlines()[0]}") from error
    if not curvature.live_gradient.requires_grad:
        raise InputError("the loss is not twice differentiable, or is linear: its gradient has no derivative")
    if _has_error_node(curvature.live_gradient):
        raise InputError("the loss is not twice differentiable: it uses a function marked once_differentiable")
    if not (curvature.gradient.isfinite().all() and product.isfinite().all()):
        raise InputError("the loss is not twice differentiable at the start: a derivative there is not finite")
    _check_reports(problem, theta.detach())
    return len(theta)


def _has_error_node(gradient: Tensor) -> bool:
    """autograd skips such a node when asked only about the parameters, and returns a wrong Hessian."""
    seen, stack = set(), [gradient.grad_fn]
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            if node.name() == "torch::autograd::Error":
                return True
            seen.add(node)
            stack += [earlier for earlier, _ in node.next_functions]
    return False


def digest_problem(problem: Problem) -> str:
    """Tells problems apart by their tensors and plain attributes, and by their values at the start and near it."""
    if problem.source_digest:
        return problem.source_digest
    theta = initial_point(problem, 0)
    nearby = theta + 0.1 * random_like(theta, stream(0, "check"))
    with global_stream(0):
        values = [loss_at(problem.loss, theta)]
        with suppress(Exception):  # It may lie outside the loss's domain.
            values += [loss_at(problem.loss, nearby), validation_at(problem, nearby)]
            values.append(loss_at(partial(problem.batch_loss, generator=stream(0, "check")), nearby))
            values.append(loss_at(lambda at: torch.as_tensor(problem.entropy(at) or 0.0), nearby))
    held = [item for value in vars(problem).values() for item in (value if type(value) in (tuple, list) else [value])]
    plain = repr([item for item in held if isinstance(item, bool | int | float | str)])
    # Rounded, since the last digits of a loss depend on the number of threads.
    facts = torch.tensor([*(float(f"{number:.4e}") for number in values), *plain.encode()], dtype=torch.float64)
    return digest_tensors(theta, facts, *(item for item in held if isinstance(item, Tensor)))


def _check_reports(problem: Problem, theta: Tensor) -> None:
    checks: dict[str, tuple[str, Callable[[Any], object]]] = {
        "metrics": ("numbers by name", lambda found: [float(value) for value in found.values()]),
        "predictions": ("a tensor or None", lambda found: found is None or found.flatten().detach()),
        "strategy": ("a tensor or None", lambda found: found is None or found.flatten().detach()),
    }
    for name, (kind, read) in checks.items():
        found = getattr(problem, name)(theta)
        try:
            read(found)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"`{name}` must return {kind}") from error
    validation_at(problem, theta)

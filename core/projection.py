"""Euclidean projection onto the capped simplex {0 ≤ s ≤ 1, Σs ≤ K}."""

import math

import torch
from torch import Tensor

# Newton's method needs about five. The rest is room for bisection to exhaust a float64.
_MAX_ITERATIONS = 200


@torch.no_grad()
def project(scores: Tensor, budget: float) -> Tensor:
    """Return clamp(s − v, 0, 1) for the least v ≥ 0 that brings the sum within `budget`.

    The sum never exceeds the budget, in any precision: rounding goes down.

    >>> project(torch.tensor([1.5, 0.75, 0.25]), budget=1.5)
    tensor([1.0000, 0.5000, 0.0000])
    """
    if not budget >= 0:
        raise ValueError(f"the budget must be at least 0, not {budget}")
    exact = scores.double()
    projected = exact.clamp(0, 1)
    if projected.sum() > budget:
        projected = _shift_to_budget(exact, budget)
    rounded = projected.to(scores.dtype)
    return torch.where(rounded > projected, rounded.nextafter(torch.zeros_like(rounded)), rounded)


def _shift_to_budget(scores: Tensor, budget: float) -> Tensor:
    """The sum is piecewise linear in the shift, so a Newton step on the right piece is exact."""
    # Aim a hair under the budget, so that no order of summation can land above it.
    tolerance = budget * 1e-13
    target = budget - 2 * tolerance
    low, high, shift = 0.0, float(scores.max()), 0.0
    for _ in range(_MAX_ITERATIONS):
        shifted = scores - shift
        clamped = shifted.clamp(0, 1)
        excess = float(clamped.sum()) - target
        if abs(excess) <= tolerance:
            return clamped
        low, high = (shift, high) if excess > 0 else (low, shift)
        if math.nextafter(low, math.inf) >= high:
            break
        slope = int(torch.count_nonzero((shifted > 0) & (shifted <= 1)))
        newton = shift + excess / slope if slope else math.nan
        shift = newton if low < newton < high else (low + high) / 2
    return (scores - high).clamp(0, 1)

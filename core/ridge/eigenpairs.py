"""GetRidges and UpdateRidge: the directions of negative curvature at a point, and what one becomes after a step."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from shiftsweep.core.ridge.curvature import Curvature
from shiftsweep.core.ridge.lanczos import Lanczos
from shiftsweep.core.ridge.settings import RidgeSettings


@dataclass(frozen=True)
class Ridges:
    """Most negative first, with a unit row of `vectors` for each of `values`.

    `spectrum` has all eigenvalues, or all Ritz values, in ascending order.
    """

    values: list[float]
    vectors: Tensor
    spectrum: list[float]


def find_ridges(curvature: Curvature, settings: RidgeSettings, generator: torch.Generator) -> Ridges:
    theta = curvature.theta.detach()
    if settings.hessian == "exact":
        values, columns = dense_eigenpairs(curvature)
        chosen = _choose(values.tolist(), settings)
        vectors = [columns[:, index] for index in chosen]
    else:
        lanczos = Lanczos(curvature, random_like(theta, generator), settings.lanczos_steps, curvature.products_at_once)
        while not lanczos.is_full:
            if not lanczos.extend():
                lanczos.restart(random_like(theta, generator))
        values, columns, _ = lanczos.ritz()
        chosen = _choose(values.tolist(), settings)
        vectors = [lanczos.vector(columns[:, index]) for index in chosen]
    rows = torch.stack([fix_sign(vector) for vector in vectors]) if vectors else theta.new_empty(0, len(theta))
    return Ridges(values[chosen].tolist(), rows, values.tolist())


def track(curvature: Curvature, previous: Tensor, settings: RidgeSettings) -> tuple[float, Tensor]:
    """The eigenvalue and the unit vector. It points on along `previous`, or downhill if `most_negative`."""
    lowest = settings.follow == "most_negative"
    if settings.hessian == "exact":
        value, vector = track_exactly(curvature, previous, lowest)
    elif settings.tracking == "gradient" and not lowest:
        value, vector = track_by_gradient(curvature, previous, settings.residual, settings.tracking_products)
    else:
        value, vector = track_by_lanczos(curvature, previous, settings.residual, settings.tracking_products, lowest)
    heading = -curvature.gradient if lowest else previous
    return value, vector if vector @ heading >= 0 else -vector


def track_exactly(curvature: Curvature, previous: Tensor, lowest: bool = False) -> tuple[float, Tensor]:
    """At a repeated eigenvalue any vector of its space will do, so take the one nearest to `previous`."""
    values, columns = dense_eigenpairs(curvature)
    overlaps = previous @ columns
    tolerance = math.sqrt(torch.finfo(values.dtype).eps) * values.abs().max()
    groups = (values[:, None] - values).abs() <= tolerance
    index = 0 if lowest else int((groups * overlaps.square()).sum(dim=1).argmax())
    vector = columns @ (overlaps * groups[index])
    return float(values[index]), vector / vector.norm() if vector.norm() > 0 else columns[:, index]


def track_by_lanczos(
    curvature: Curvature, previous: Tensor, residual: float, products: int, lowest: bool = False
) -> tuple[float, Tensor]:
    """Start from the previous vector, and stop once ‖Hv − λv‖ ≤ residual·|λ|."""
    lanczos = Lanczos(curvature, previous, products, curvature.products_at_once)
    while lanczos.extend():
        values, coordinates, residuals = lanczos.ritz()
        # The first basis vector is the previous one, so the first coordinate is the overlap.
        index = 0 if lowest else int(coordinates[0].abs().argmax())
        if residuals[index] <= residual * values[index].abs():
            break
    return float(values[index]), lanczos.vector(coordinates[:, index])


def track_by_gradient(curvature: Curvature, previous: Tensor, residual: float, products: int) -> tuple[float, Tensor]:
    """The paper's update: gradient descent on ‖He/λ − e‖² over unit vectors e.

    λ is eᵀHe, which at the start is the paper's first-order estimate. Each step goes to the minimum
    along the gradient, so there is no rate to tune, and costs two products.
    """
    vector, image = previous, curvature(previous)
    for _ in range((products - 1) // 2):
        value = vector @ image
        error = image - value * vector
        if not error.norm() > residual * value.abs():
            break
        gradient = curvature(error) - value * error
        gradient -= (gradient @ vector) * vector
        gradient_image = curvature(gradient)
        change = gradient_image - value * gradient
        if not (size := change @ change) > 0:
            break
        length = (error @ change) / size
        vector, image = vector - length * gradient, image - length * gradient_image
        vector, image = vector / vector.norm(), image / vector.norm()
    if not image.isfinite().all():
        raise FloatingPointError("the Hessian is not finite")
    return float(vector @ image), vector


def dense_eigenpairs(curvature: Curvature) -> tuple[Tensor, Tensor]:
    hessian = curvature.dense()
    if not hessian.isfinite().all():
        raise FloatingPointError("the Hessian is not finite")
    values, columns = torch.linalg.eigh(hessian)
    return values, columns


def fix_sign(vector: Tensor) -> Tensor:
    """The sign "+": the component of largest magnitude is positive. Rounding must not decide a tie."""
    sizes = vector.abs()
    first_largest = (sizes >= sizes.max() * (1 - 1e-4)).nonzero()[0, 0]
    return vector if vector[first_largest] > 0 else -vector


def random_like(theta: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(len(theta), generator=generator, dtype=theta.dtype).to(theta.device)


def _choose(values: list[float], settings: RidgeSettings) -> list[int]:
    """Symmetries repeat eigenvalues. With a `group_tolerance`, one ridge stands for each group."""
    chosen: list[int] = []
    for index, value in enumerate(values):
        if value >= -settings.min_curvature or len(chosen) == settings.ridges:
            break
        if not chosen or value - values[chosen[-1]] >= settings.group_tolerance * -values[chosen[-1]]:
            chosen.append(index)
    return chosen

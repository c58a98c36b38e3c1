"""An archive as a trial's record: a row for each ride, curves over the rides, and what the plots need."""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch

from shiftsweep.core.ridge import Problem
from shiftsweep.core.ridge.archive import Archive
from shiftsweep.core.ridge.problem import initial_point
from shiftsweep.core.ridge.problems.supervised import SupervisedProblem
from shiftsweep.core.ridge.rides import Ride
from shiftsweep.core.ridge.riding import loss_at
from shiftsweep.results.report.tables.schemas import RIDGES
from shiftsweep.results.store.curves import Curves, Key

# The solutions with the best validation scores are compared with each other.
_COMPARED = 20
_SURFACE_POINTS = 41
_COUNTS = ("distinct_solutions", "distinct_predictions", "distinct_at_equal_cost", "solutions_found", "rides")
_TAKEN_NAMES = {*RIDGES, *_COUNTS, "disagreement", "cross_play", "width"}


def name_metrics(ride: Ride, settings: Container[str]) -> None:
    """A problem's metric must not take the place of a column."""
    taken = {name for name in ride.metrics if name in _TAKEN_NAMES or name in settings}
    ride.metrics = {f"problem.{name}" if name in taken else name: value for name, value in ride.metrics.items()}


def ride_rows(archive: Archive, file_of: Mapping[str, str]) -> list[dict[str, Any]]:
    new, best = {ride.fingerprint for ride in archive.solutions}, archive.best
    return [
        {
            "number": number,
            "fingerprint": ride.fingerprint,
            "parent": ride.parent,
            "eigenvalue": ride.eigenvalue,
            "loss": ride.loss,
            "validation": ride.validation,
            "stop_reason": ride.stop_reason,
            "finished": ride.finished,
            "solution": ride.identity,
            "is_new": ride.fingerprint in new,
            "same_as": archive.same_as.get(ride.fingerprint),
            "predicts_as": archive.predicts_as.get(ride.fingerprint),
            "chosen": ride is best,
            "products": ride.products,
            "gradients": ride.gradients,
            "seconds": ride.seconds,
            "file": file_of[ride.fingerprint],
            "losses": ride.losses,
            "path": ride.path,
            "point": ride.solution_point,
            "strategy": ride.strategy,
            "metrics": ride.metrics,
        }
        for number, ride in enumerate(archive.rides, 1)
    ]


def search_curves(archive: Archive, solution_count: int | None, disagreement: Mapping[str, Any] | None) -> Curves:
    """After each ride: how many solutions are known, and the scores of the best of them by validation."""
    new = {ride.fingerprint for ride in archive.solutions}
    history: dict[int, dict[Key, float]] = {}
    best, found, products = None, 0, archive.start.products if archive.start else 0
    predictors, gradients = 0, archive.start.gradients if archive.start else 0.0
    has_predictions = any("predictions" in ride.tensors for ride in archive.rides)
    for number, ride in enumerate(archive.rides, 1):
        found += ride.fingerprint in new
        predictors += archive.predicts_as.get(ride.fingerprint) == ride.fingerprint
        products += ride.products
        gradients += ride.gradients
        if math.isfinite(ride.validation) and (best is None or ride.validation > best.validation):
            best = ride
        counts = {"distinct_solutions": float(found), "rides": number, "products": products, "gradients": gradients}
        if has_predictions:
            counts["distinct_predictions"] = predictors
        if solution_count:
            counts["solutions_found"] = found / solution_count
        row = history[number] = {("val", "all", "validation"): best.validation if best else math.nan}
        row |= {("search", "all", name): value for name, value in counts.items()}
        if best:
            row["train", "all", "loss"] = best.loss
            # Under `test`, whatever they are, so that no search is ever shown them.
            row |= {("test", "all", name): value for name, value in best.metrics.items()}
    if disagreement and disagreement["measure"] == "predictions":
        matrix = np.array(disagreement["matrix"])
        history[len(history)]["search", "all", "disagreement"] = matrix.sum() / (matrix.size - len(matrix))
    return Curves.from_history(history)


def describe_search(archive: Archive, problem: Problem, out_of_time: bool) -> dict[str, Any]:
    start = archive.start
    assert start is not None
    return {
        "start_loss": start.losses[0],
        "gradient_norm": start.gradient_norm,
        "spectrum": start.spectrum,
        "out_of_time": out_of_time,
        "metrics": list(dict.fromkeys(name for ride in archive.rides for name in ride.metrics)),
        "disagreement": _disagreement(archive),
        "surface": _surface(archive, problem),
        "shortcuts": problem.shortcuts if isinstance(problem, SupervisedProblem) else None,
    }


def _disagreement(archive: Archive) -> dict[str, Any] | None:
    scored = [ride for ride in archive.solutions if math.isfinite(ride.validation)]
    rides = sorted(scored, key=lambda ride: -ride.validation)[:_COMPARED]
    if len(rides) < 2:
        return None
    measure = "predictions" if all("predictions" in ride.tensors for ride in rides) else "solution_sketch"
    rows = torch.stack([ride.tensors[measure] for ride in rides]).double()
    matrix = torch.cdist(rows, rows, p=0) / rows.shape[1] if measure == "predictions" else torch.cdist(rows, rows)
    return {
        "measure": "predictions" if measure == "predictions" else "distance",
        "fingerprints": [ride.fingerprint for ride in rides],
        "matrix": matrix.tolist(),
    }


def _surface(archive: Archive, problem: Problem) -> dict[str, Any] | None:
    """The loss on a square around the rides of a problem with two parameters."""
    points = [point for ride in archive.rides for point in (*ride.path, ride.solution_point) if point]
    if not points:
        return None
    like = initial_point(problem, 0)
    corners = torch.tensor(points, dtype=torch.float64).aminmax(dim=0)
    centre, reach = (corners.min + corners.max) / 2, 0.6 * max(float((corners.max - corners.min).max()), 1e-3)
    xs, ys = (torch.linspace(middle - reach, middle + reach, _SURFACE_POINTS).tolist() for middle in centre.tolist())
    return {"x": xs, "y": ys, "loss": [[_height(problem, like.new_tensor([x, y])) for x in xs] for y in ys]}


def _height(problem: Problem, theta: torch.Tensor) -> float:
    try:
        return loss_at(problem.loss, theta)
    except Exception:  # The square reaches where no ride went, and so perhaps outside the loss's domain.
        return math.nan

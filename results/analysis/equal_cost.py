"""How many different solutions each search had found for the same work as random restarts."""

import math
from collections.abc import Sequence

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.store.curves import Curves, Floats

_COMPARED = ("ridge_rider", "random_restarts")


def counts_at_equal_cost(results: CellResults, cells: Sequence[CellResults]) -> list[float]:
    """For each seed, the count within the cost of the cheapest tree or set of restarts at this grid point.

    Empty unless the run has both.
    """
    peers = [
        other
        for other in cells
        if other.cell.point == results.cell.point and other.cell.config.method.name in _COMPARED
    ]
    if len({other.cell.config.method.name for other in peers}) < len(_COMPARED):
        return []
    found = []
    for trial in results.done:
        totals = [costs(t.curves)[-1] for other in peers for t in other.done if t.plan.seed == trial.plan.seed]
        if len(totals) == len(peers) and all(map(math.isfinite, [*totals, costs(trial.curves)[-1]])):
            found.append(float(counts(trial.curves)[costs(trial.curves) <= min(totals)].max(initial=0)))
    return found


def costs(curves: Curves) -> Floats:
    """Gradients spent after each ride, or NaN where that is unknown."""
    return curves.columns("gradients", "search")[:, 0]


def counts(curves: Curves) -> Floats:
    """Solutions known after each ride: by their predictions, if the problem makes any."""
    column = curves.column("search", "all", "distinct_predictions")
    return curves.columns("distinct_solutions", "search")[:, 0] if column is None else column

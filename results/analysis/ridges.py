"""Ridge searches: what each ended with, what it had found for the work of random restarts, and its tree's shape."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.cross_play import summarize_cross_play
from shiftsweep.results.analysis.selection import SelectedStep
from shiftsweep.results.analysis.summary import CellSummary, Estimate, average_seeds, notes_on_cell
from shiftsweep.results.store.curves import Curves, Floats
from shiftsweep.results.store.records import Ride, RidgeRecord, TrialRecord

# The validation score under a name that says its unit, where that is known.
ACCURACY = "validation_accuracy"
_COMPARED = ("ridge_rider", "random_restarts")
_NO_RIDE = (
    "in {empty} of {seeds} seeds the count at equal cost holds no ride, as the first one costs more than the cheapest "
    "rival spent in all; give that one more rides"
)
_FREE_OF_TEST = ("validation", "distinct_solutions", "distinct_predictions", "solutions_found", "rides", "gradients")


def summarize_ridges(results: CellResults, rule: str, cells: Sequence[CellResults]) -> CellSummary:
    """`cells` are all of the run's, which it is compared with."""
    summary = average_seeds(results, rule, ["distinct_solutions"], _after_last_ride, _caveats)
    estimates, notes = dict(summary.estimates), list(summary.notes)
    by_seed, free_of_test = summary.by_seed, summary.only(*_FREE_OF_TEST)
    if validates_by_accuracy(results) and "validation" in estimates:
        estimates[ACCURACY], by_seed = estimates["validation"], by_seed | {ACCURACY: by_seed["validation"]}
        free_of_test = {ACCURACY: free_of_test.pop("validation")} | free_of_test
    if found := _counts_at_equal_cost(results, cells):
        estimates["distinct_at_equal_cost"] = Estimate.of([float(within.max(initial=0)) for within in found])
        if empty := sum(not within.size for within in found):
            notes.append(_NO_RIDE.format(empty=empty, seeds=len(found)))
    if played := summarize_cross_play(results.ridge_searches):
        estimates["cross_play"] = played.estimate
        notes += played.notes
    notes += notes_on_cell(results)
    return replace(summary, estimates=estimates, notes=notes, by_seed=by_seed, free_of_test=free_of_test)


def validates_by_accuracy(results: CellResults) -> bool:
    is_built_in = results.cell.config.sections["problem"].name in ("supervised", "mnist")
    return is_built_in and any("test_accuracy" in record.search.get("metrics", ()) for record in results.ridge_searches)


def ranks_differently(cells: Sequence[CellResults]) -> bool:
    """Whether their validation scores are of different rows, so that the most lenient would seem the best."""
    problems = (results.cell.config.sections.get("problem") for results in cells)
    return len({problem.settings["rank_by"] for problem in problems if problem and problem.name == "supervised"}) > 1


def _after_last_ride(curves: Curves, selected: SelectedStep) -> dict[str, float]:
    last = zip(curves.keys, curves.values[-1].tolist(), strict=True)
    return {metric: value for (_, _, metric), value in last if math.isfinite(value)}


def _caveats(record: TrialRecord, selected: SelectedStep) -> Iterator[str]:
    search = record.search if isinstance(record, RidgeRecord) else {}
    if search.get("out_of_time"):
        yield "stopped by max_seconds"
    if search.get("shortcuts") == 0:
        yield "found no shortcut, so ranked by the mean validation score over the training environments"


def _counts_at_equal_cost(results: CellResults, cells: Sequence[CellResults]) -> list[Floats]:
    """For each seed, the counts after the rides that cost no more than the cheapest tree or set of restarts there.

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
            found.append(counts(trial.curves)[costs(trial.curves) <= min(totals)])
    return found


def costs(curves: Curves) -> Floats:
    """Gradients spent after each ride, or NaN where that is unknown."""
    return curves.columns("gradients", "search")[:, 0]


def counts(curves: Curves) -> Floats:
    """Solutions known after each ride: by their predictions, if the problem makes any."""
    column = curves.column("search", "all", "distinct_predictions")
    return curves.columns("distinct_solutions", "search")[:, 0] if column is None else column


def tree_layout(rides: list[Ride]) -> dict[str, tuple[float, int]]:
    """Leaves side by side, and each parent above the middle of its children."""
    children: dict[str, list[str]] = defaultdict(list)
    for ride in rides:
        children[ride["parent"]].append(ride["fingerprint"])
    spots: dict[str, tuple[float, int]] = {}

    def place(name: str, depth: int, left: int) -> int:
        right = left if children[name] else left + 1
        for child in children[name]:
            right = place(child, depth + 1, right)
        spots[name] = ((left + right) / 2, depth)
        return right

    place("", 0, 0)
    return spots

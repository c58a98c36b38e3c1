"""The solutions of a ridge search that predict differently, and what each of them relies on."""

import math
from collections import defaultdict

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.ridges import ACCURACY, validates_by_accuracy
from shiftsweep.results.analysis.summary import Estimate
from shiftsweep.results.report.tables.layout import TextTable, format_estimate, plain_title, with_few_environments
from shiftsweep.results.store.records import Ride, RidgeRecord

# A model with a flip rate this close to 0 or 1 uses only one of the two features.
FLIP_MARGIN = 0.1
_MAX_SEARCHES = 12
_MAX_SOLUTIONS = 10


def group_by_predictions(record: RidgeRecord) -> list[list[Ride]]:
    """The groups, and the rides in each, have the best validation score first."""
    groups: dict[str, list[Ride]] = defaultdict(list)
    for ride in sorted(record.rides, key=lambda r: math.inf if math.isnan(r["validation"]) else -r["validation"]):
        if ride["predicts_as"]:
            groups[ride["predicts_as"]].append(ride)
    return list(groups.values())


def describe_reliance(ride: Ride) -> str:
    if (rate := ride["metrics"].get("flip_rate")) is None:
        return ""
    if FLIP_MARGIN < rate < 1 - FLIP_MARGIN:
        return "partly uses the shortcut"
    return "ignores the shortcut" if rate <= FLIP_MARGIN else "follows the shortcut"


def predictor_tables(rule: str, cells: list[CellResults]) -> list[TextTable]:
    """One table for the first finished seed of each row of the report, or none if nothing makes predictions."""
    found = [
        (results.title, record.plan.seed, group)
        for results in cells[:_MAX_SEARCHES]
        for record in results.ridge_searches[:1]
        for group in group_by_predictions(record)[:_MAX_SOLUTIONS]
    ]
    if not found:
        return []
    metrics = with_few_environments(dict.fromkeys(name for _, _, group in found for name in group[0]["metrics"]))
    rows, score = [], ACCURACY if any(map(validates_by_accuracy, cells)) else "validation"
    for title, seed, (best, *others) in found:
        scores = {score: best["validation"]} | {name: best["metrics"].get(name) for name in metrics}
        figures = [format_estimate(name, Estimate(math.nan if x is None else x)) for name, x in scores.items()]
        rows.append([title, str(seed), best["fingerprint"], str(1 + len(others)), *figures, describe_reliance(best)])
    headers = ["method", "seed", "solution", "rides", *map(plain_title, [score, *metrics]), "note"]
    caption = (
        "Each solution stands for the rides that predict nearly as it does, and has their best validation score. "
        f"A method's first seed is shown, with at most {_MAX_SOLUTIONS} solutions."
    )
    return [TextTable(rule, "Solutions that predict differently", headers, rows, {}, [caption], name_columns=3)]

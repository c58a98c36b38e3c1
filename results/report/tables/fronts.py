"""The points of the Pareto fronts that were trained again, as text and as a DataFrame."""

from typing import Any

import pandas as pd

from shiftsweep.results.analysis.cells import format_setting
from shiftsweep.results.analysis.claims.fronts import FrontPoint, Fronts
from shiftsweep.results.analysis.summary import Estimate
from shiftsweep.results.report.tables.layout import TextTable, column_title, format_estimate, mark_notes

_MAX_ROWS = 120
_ID_LENGTH = 8
_SIZES = ("kept_weights", "kept_columns", "latency_us")
_COLUMNS = (
    *("number", "winner", "search_value", *_SIZES),
    *("rule", "metric", "mean", "stderr", "n_seeds", "trial_id", "note"),
)


def front_frame(fronts: Fronts) -> pd.DataFrame:
    def row(point: FrontPoint) -> dict[str, Any]:
        proposal, metric = point.searched.proposal, fronts.headline.metric
        fixed = {"method": point.owner.cell.label, "number": proposal.number, "winner": point.is_winner}
        fixed |= {name: point.estimate(name).mean for name in _SIZES}
        fixed |= {"search_value": point.search_score, "rule": fronts.rule, "metric": metric}
        fixed |= vars(point.estimate(metric)) | {"trial_id": point.trial_id, "note": "; ".join(point.fresh.notes)}
        settings = point.owner.cell.point | proposal.params
        return {f"setting.{name}" if name in fixed else name: value for name, value in settings.items()} | fixed

    rows = [row(point) for point in fronts.points]
    named = dict.fromkeys(name for found in rows for name in found if name not in ("method", *_COLUMNS))
    return pd.DataFrame(rows, columns=["method", *named, *_COLUMNS])


def front_tables(fronts: Fronts, axes: list[str]) -> list[TextTable]:
    if not (points := fronts.points[:_MAX_ROWS]):
        return []
    score = points[0].owner.cell.searches_by
    metrics = [*dict.fromkeys(point.size_metric for point in points), fronts.headline.metric]
    marks, notes = mark_notes([["the search's winner"] * point.is_winner + point.fresh.notes for point in points])
    rows = [
        [
            point.owner.cell.label,
            *(format_setting(point.owner.cell.point[axis]) for axis in axes),
            *(format_estimate(name, point.estimate(name)) for name in metrics),
            format_estimate(score.name, Estimate(point.search_score)),
            (point.trial_id or "-")[:_ID_LENGTH],
            str(point.fresh.n_seeds),
            mark,
        ]
        for point, mark in zip(points, marks, strict=True)
    ]
    headers = ["method", *axes, *map(column_title, metrics), f"search {score.axis_title}", "trial", "seeds", "note"]
    caption = f"{fronts.protocol} The command export takes a point's trial with --trial."
    if len(points) < len(fronts.points):
        caption += f" Only the first {len(points)} of {len(fronts.points):,} points are listed."
    return [
        TextTable(
            fronts.rule, "The Pareto front on fresh seeds", headers, rows, notes, [caption], name_columns=1 + len(axes)
        )
    ]

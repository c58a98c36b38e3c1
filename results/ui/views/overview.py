"""The answer, progress, failures, and the score against the grid."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from shiftsweep.results.analysis.cells import format_setting, row_title, unit_of
from shiftsweep.results.analysis.claims.entries import RIDGE_SCORES
from shiftsweep.results.analysis.summary import CellSummary
from shiftsweep.results.report.opening import open_with
from shiftsweep.results.report.tables.layout import lay_out
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.curves import Score
from shiftsweep.results.store.records import FAILURES
from shiftsweep.results.ui.views.figures import Figure, axis, color, label, left_out, make_figure, numbers
from shiftsweep.results.ui.views.visit import Visit
from shiftsweep.wording import counted

_MAX_ROWS, _MAX_SERIES, _MAX_CAUSES = 100, 20, 10


def gather(visit: Visit) -> dict[str, Any]:
    key = "overview", visit.shows_test, visit.get("rule"), visit.get("test")
    if key not in visit.run.views:
        visit.run.views[key] = _of_ended_trials(visit)
    running = list(visit.run.unended().values()) if visit.standing.state == "running" else []
    return {**visit.run.views[key], "running": running[:_MAX_CAUSES]}


def _of_ended_trials(visit: Visit) -> dict[str, Any]:
    run = visit.run
    # Another rule could be `test_peek`, whose own score is a test score.
    rules = run.rules if visit.shows_test else run.rules[:1]
    rule = visit.choice("rule", rules)
    summaries = run.summaries(rule)
    shown = [summary if visit.shows_test else summary.without_test() for summary in summaries[:_MAX_ROWS]]
    table = lay_out(rule, visit.plan.axes, shown)
    if len(summaries) > _MAX_ROWS:
        cut = f"These are the first {_MAX_ROWS} of {len(summaries):,} rows. `shiftsweep report` has all."
        table = replace(table, captions=[*table.captions, cut])
    causes = defaultdict(list)
    for record in run.current_records():
        if record.status in FAILURES:
            causes[record.plan.label, record.error].append(record.plan.trial_id)
    has_result = any(summary.by_seed for summary in summaries)
    return {
        "rules": rules,
        "rule": rule,
        "opening": open_with(run, rule, visit.shows_test),
        "failures": sorted(causes.items(), key=lambda item: -len(item[1]))[:_MAX_CAUSES],
        "diagnoses": run.diagnosis_lines,
        "figures": [_against_grid(visit, summaries)] if has_result else [],
        "tables": [*(run.verdict_tables(rule)[:1] if visit.shows_test else ()), table],
    }


def _against_grid(visit: Visit, summaries: list[CellSummary]) -> Figure:
    score = visit.test_score if visit.shows_test else visit.score
    metric, title = _plotted(score, summaries[0].rule, visit.shows_test)
    axes = visit.plan.axes
    across = next((name for name in axes if name.rpartition(".")[2] == "width"), axes[0] if axes else None)
    series: dict[str, list[tuple[Any, CellSummary]]] = defaultdict(list)
    for summary in summaries:
        cell = summary.results.cell
        others = {name: value for name, value in cell.point.items() if name != across}
        series[row_title(cell.label, others)].append((cell.point[across] if across else cell.label, summary))
    places = [place for points in series.values() for place, _ in points]
    is_numeric = all(type(place) in (int, float) for place in places)
    traces, unit = [], unit_of(summary.results for summary in summaries)
    for index, (name, points) in enumerate(list(series.items())[:_MAX_SERIES]):
        found = [(place, summary.estimates[metric]) for place, summary in points if metric in summary.by_seed]
        found = sorted(found, key=lambda pair: pair[0]) if is_numeric else found
        traces.append(
            {
                "name": label(name),
                "uid": content_id(name),
                "x": [place if is_numeric else label(format_setting(place), 200) for place, _ in found],
                "y": numbers((estimate.mean for _, estimate in found), score.scale),
                "error_y": {
                    "array": numbers((estimate.stderr for _, estimate in found), score.scale),
                    "thickness": 1.2,
                },
                "text": [counted(estimate.n_seeds, unit) for _, estimate in found],
                "mode": "lines+markers" if is_numeric else "markers",
                "marker": {"color": color(index), "size": 8, "symbol": index % 5},
                "offsetgroup": str(index if across else 0),
            }
        )
    x = axis(across or "method", type="category")
    if is_numeric:
        x["type"] = "log" if 0 < 4 * min(places) <= max(places) else "linear"
        x |= {"tickvals": sorted(set(places))} if len(set(places)) <= 12 else {}
    caption = f"Mean ± standard error over the finished {unit}s, at the step that {summaries[0].rule} selects."
    caption += left_out(len(series), _MAX_SERIES, "series")
    heading = f"{title[0].upper()}{title[1:]} against {across or 'method'}"
    layout = {"scattermode": "overlay" if is_numeric else "group", "scattergap": 0.5, "showlegend": bool(across)}
    return make_figure(metric, heading, traces, x, axis(score.axis_title), caption, **layout)


def _plotted(score: Score, rule: str, shows_test: bool) -> tuple[str, str]:
    if rule in RIDGE_SCORES:
        return RIDGE_SCORES[rule]
    if shows_test:
        return f"worst_env_{score.name}", f"worst test {score.title}"
    return "selection_score", f"validation {score.title}"

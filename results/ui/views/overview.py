"""The answer, progress, failures, and the score against the grid."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from shiftsweep.results.analysis.cells import format_setting, row_title, unit_of
from shiftsweep.results.analysis.claims.entries import RIDGE_SCORES
from shiftsweep.results.analysis.summary import CellSummary
from shiftsweep.results.report.opening import open_with
from shiftsweep.results.report.tables.layout import lay_out
from shiftsweep.results.report.tables.site_tables import overview_table
from shiftsweep.results.store.curves import Score
from shiftsweep.results.ui.views.figures import SYMBOLS, Figure, axis, color, left_out, make_figure, numbers, row_axis
from shiftsweep.results.ui.views.visit import Visit
from shiftsweep.wording import counted

_MAX_ROWS, _MAX_SERIES, _MAX_CAUSES, _MAX_RUNNING = 100, 20, 30, 10


def gather(visit: Visit) -> dict[str, Any]:
    key = "overview", visit.shows_test, visit.get("rule"), visit.get("test")
    if key not in visit.run.views:
        visit.run.views[key] = _of_ended_trials(visit)
    running = [trial for name, trial in visit.run.unended().items() if name in visit.standing.running]
    return {**visit.run.views[key], "running": running[:_MAX_RUNNING]}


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
    has_result = any(summary.by_seed for summary in summaries)
    answer = run.answer(rule=rule) if visit.shows_test else None
    # The table of the sites has a column for each method, and the chosen one may lie beyond the edge.
    by_method = [overview_table(run.site_scores(rule), answer)] if answer else []
    return {
        "rules": rules,
        "rule": rule,
        "opening": open_with(run, rule, visit.shows_test),
        "failures": run.failed[:_MAX_CAUSES],
        "diagnoses": run.diagnosed[:_MAX_CAUSES],
        "has_more_causes": max(len(run.failed), len(run.diagnosed)) > _MAX_CAUSES,
        "figures": [_against_grid(visit, summaries)] if has_result else [],
        "tables": [*by_method, *(run.verdict_tables(rule)[:1] if visit.shows_test else ()), table],
    }


def _against_grid(visit: Visit, summaries: list[CellSummary]) -> Figure:
    score = visit.test_score if visit.shows_test else visit.score
    metric, title = _plotted(score, summaries[0], visit.shows_test)
    axes = visit.plan.axes
    across = next((name for name in axes if name.rpartition(".")[2] == "width"), axes[0] if axes else None)
    series: dict[str, list[tuple[Any, CellSummary]]] = defaultdict(list)
    for summary in summaries:
        cell = summary.results.cell
        others = {name: value for name, value in cell.point.items() if name != across}
        series[row_title(cell.label, others) if across else ""].append(
            (cell.point[across] if across else cell.label, summary)
        )
    places = [place for points in series.values() for place, _ in points]
    is_numeric = all(type(place) in (int, float) for place in places)
    rows = list(dict.fromkeys(map(format_setting, places)))
    shown, unit = list(series.items())[:_MAX_SERIES], unit_of(summary.results for summary in summaries)
    traces = []
    for index, (name, points) in enumerate(shown):
        found = [(place, summary.estimates[metric]) for place, summary in points if metric in summary.by_seed]
        if is_numeric:
            found.sort(key=lambda pair: pair[0])
            spots = [place for place, _ in found]
        else:
            found = [pair for pair in found if format_setting(pair[0]) in rows[:_MAX_ROWS]]
            spots = [rows.index(format_setting(place)) + 0.7 * ((index + 0.5) / len(shown) - 0.5) for place, _ in found]
        along, up = "xy" if is_numeric else "yx"
        errors = numbers((estimate.stderr for _, estimate in found), score.scale)
        traces.append(
            {
                "name": name,
                along: spots,
                up: numbers((estimate.mean for _, estimate in found), score.scale),
                f"error_{up}": {"array": errors, "thickness": 1.2, "width": 3},
                "text": [counted(estimate.n_seeds, unit) for _, estimate in found],
                "hoverinfo": "all" if is_numeric else "x+text+name",
                "mode": "lines+markers" if is_numeric else "markers",
                "marker": {"color": color(index), "size": 8, "symbol": SYMBOLS[index % len(SYMBOLS)]},
            }
        )
    caption = f"Mean ± standard error over the finished {unit}s, at the step that {summaries[0].rule} selects."
    caption += left_out(len(series), _MAX_SERIES, "series")
    measure = axis(title if summaries[0].rule in RIDGE_SCORES else score.axis_title)
    if is_numeric:
        x = axis(across or "", type="log" if 0 < 4 * min(places) <= max(places) else "linear")
        ticks = sorted(set(places))
        gaps = np.diff(np.log(ticks) if x["type"] == "log" else ticks)
        if not gaps.size or gaps.min() > gaps.sum() / 16:  # Closer ones would print over each other.
            x |= {"tickvals": ticks, "ticktext": list(map(format_setting, ticks))}
        layout: dict[str, Any] = {"x": x, "y": measure}
    else:
        caption += left_out(len(rows), _MAX_ROWS, "rows")
        height = max(36 if max(map(len, rows)) > 11 else 26, 13 * len(shown))
        layout = {"x": measure, **row_axis(rows[:_MAX_ROWS], height)}
    heading = f"{title[0].upper()}{title[1:]} against {across or 'method'}"
    return make_figure(heading, heading, traces, caption=caption, has_legend=bool(across), **layout)


def _plotted(score: Score, summary: CellSummary, shows_test: bool) -> tuple[str, str]:
    if summary.rule in RIDGE_SCORES:
        return RIDGE_SCORES[summary.rule]
    if shows_test and summary.results.cell.facts.site_folds:  # The worst of many small sites is mostly noise.
        return f"test_{score.name}", f"mean test {score.title}"
    if shows_test:
        return f"worst_env_{score.name}", f"worst test {score.title}"
    return "selection_score", f"validation {score.title}"

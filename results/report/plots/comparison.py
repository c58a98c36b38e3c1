"""A metric against width, or against the grid's first axis, with a panel for each rule."""

import math
from collections import defaultdict
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes

from shiftsweep.names import short_names, text_width
from shiftsweep.results.analysis.cells import format_setting, row_title, unit_of
from shiftsweep.results.analysis.summary import CellSummary, Estimate, is_optimistic
from shiftsweep.results.report.plots.canvas import (
    MAX_SERIES,
    PANEL_ROWS,
    RED,
    Plot,
    add_legend,
    count_seeds,
    first_few,
    legend_label,
    panels,
    series_style,
    set_titles,
)
from shiftsweep.results.report.tables.layout import column_title, is_share

# How many letters fit side by side under a panel, and how many slanted or upright labels.
_LETTERS, _SLANTED, _UPRIGHT = 28, 10, 19
_MEANINGS = {
    "worst_env": "The lowest score over the test environments ({all}). A model cannot raise it by using "
    "the shortcut backwards.",
    "test": "The mean score over the test environments ({all}).",
    "full_recovery": "The share of the seeds whose mask keeps every invariant feature.",
    "flip": "The share of test predictions that change when only the spurious feature changes. "
    "0 is a model that ignores it.",
}


def plot_comparison(metric: str, axes: list[str], by_rule: dict[str, list[CellSummary]]) -> Plot:
    points = [summary.results.cell.point for summary in next(iter(by_rule.values()))]
    axes = [axis for axis in axes if any(point[axis] != points[0][axis] for point in points)]
    axis = "width" if "width" in axes else next(iter(axes), None)
    figure, rule_panels = panels(len(by_rule), columns=2 if len(by_rule) <= 4 else 3, sharey=True)
    figure.set_figwidth(max(figure.get_figwidth(), 9.0 if len(by_rule) > 1 else 0))
    left_out, unit = "", unit_of(summary.results for summary in next(iter(by_rule.values())))
    for panel, (rule, summaries) in zip(rule_panels, by_rule.items(), strict=True):
        left_out = _draw(panel, metric, axis, summaries)
        peeks = rule == "test_peek" or any(is_optimistic(summary.notes) for summary in summaries)
        title = f"{rule}, {count_seeds((summary.n_seeds for summary in summaries), unit)}"
        set_titles([panel], [f"{title} (optimistic)" if peeks else title], color=RED if peeks else "black")
    add_legend(figure, rule_panels)
    tests = next(iter(by_rule.values()))[0].results.cell.facts.test_envs
    meaning = next(text for start, text in _MEANINGS.items() if metric.startswith(start))
    name = column_title(metric).removesuffix(" (%)").replace("-env", "-environment")
    return Plot(
        title=f"{name[0].upper()}{name[1:]} by {axis or 'method'}",
        caption=meaning.format(all=", ".join(tests))
        + f" A panel's title is its selection rule. Error bars are standard errors over {unit}s."
        + left_out,
        figure=figure,
        is_by_rule=True,
    )


def _draw(panel: Axes, metric: str, axis: str | None, summaries: list[CellSummary]) -> str:
    series: dict[str, dict[str, Estimate]] = defaultdict(dict)
    values: dict[str, Any] = {}
    for summary in summaries:
        cell = summary.results.cell
        rest = {key: value for key, value in cell.point.items() if key != axis}
        value = cell.point[axis] if axis else cell.label
        values[format_setting(value)] = value
        series[row_title(cell.label, rest)][format_setting(value)] = summary.estimates.get(metric, Estimate())
    is_numeric = all(isinstance(value, int | float) for value in values.values())
    ticks = sorted(values, key=values.__getitem__) if is_numeric else list(values)
    places = _places([values[tick] for tick in ticks], is_numeric)
    scale = 100 if is_share(metric) else 1
    shown, left_out = first_few(list(series.items()), MAX_SERIES, "series")
    for index, (label, estimates) in enumerate(shown):
        if not any(estimate.n_seeds for estimate in estimates.values()):
            continue
        # A small sideways offset keeps the error bars apart.
        offset = (index - (len(shown) - 1) / 2) * min(0.015, 0.1 / len(shown)) if axis else 0
        drawn = [(x, estimates[tick]) for x, tick in zip(places, ticks, strict=True) if tick in estimates]
        panel.errorbar(
            [x + offset for x, _ in drawn],
            [scale * estimate.mean for _, estimate in drawn],
            yerr=[0 if math.isnan(estimate.stderr) else scale * estimate.stderr for _, estimate in drawn],
            label=legend_label(label),
            linestyle="-" if is_numeric else "none",
            capsize=3,
            markersize=4.5,
            **series_style(index),
        )
    PANEL_ROWS[panel] = [
        {"series": label, "x": values[tick], "y": scale * estimate.mean, "error": scale * estimate.stderr}
        for label, estimates in shown
        for tick, estimate in estimates.items()
    ]
    _label_places(panel, dict(zip(places, short_names(ticks, 20), strict=True)))
    panel.set(xlim=(-0.12, 1.12), xlabel=axis or "method", ylabel=column_title(metric))
    panel.tick_params(labelleft=True)
    if is_share(metric):
        panel.set_ylim(-3, 103)
    if metric.endswith("accuracy"):
        _draw_limits(panel, summaries)
    return left_out


def _label_places(panel: Axes, labels: dict[float, str]) -> None:
    """They turn where they would touch, and one that still would is left out."""
    kept: list[float] = []
    for place in labels:
        if not kept or place - kept[-1] >= 0.999 / _UPRIGHT:
            kept.append(place)
    gap, letters = min((b - a for a, b in pairwise(kept)), default=1), max(map(text_width, labels.values()))
    turned: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if gap >= 1 / _SLANTED else {"rotation": 90}
    )
    panel.set_xticks(kept, [labels[place] for place in kept], **turned if letters + 1 > gap * _LETTERS else {})


def _places(values: list[Any], is_numeric: bool) -> list[float]:
    """Positions from 0 to 1. Numbers that span a factor of four are spaced by their logarithm."""
    if len(values) == 1:
        return [0.5]
    spots = [float(value) for value in values] if is_numeric else [float(i) for i in range(len(values))]
    if is_numeric and spots[0] > 0 and spots[-1] >= 4 * spots[0]:
        spots = [math.log(spot) for spot in spots]
    return [(spot - spots[0]) / (spots[-1] - spots[0]) for spot in spots]


def _draw_limits(panel: Axes, summaries: list[CellSummary]) -> None:
    for name, line in (("ceiling", "--"), ("chance", ":")):
        levels = {getattr(summary.results.cell.facts, name) for summary in summaries}
        if len(levels) == 1 and (level := levels.pop()) is not None:
            panel.axhline(100 * level, color="#666666", linestyle=line, linewidth=1, label=f"{level:.0%} {name}")

"""A comparison on a user's own data: the scores at each site, and the columns that the masks kept."""

import math

import numpy as np
from matplotlib.figure import Figure

from shiftsweep.names import short_names, shorten
from shiftsweep.results.analysis.site_scores import SiteScores
from shiftsweep.results.report.plots.canvas import (
    MAX_SERIES,
    Plot,
    add_legend,
    first_few,
    legend_label,
    panels,
    series_style,
)
from shiftsweep.results.report.tables.layout import is_share
from shiftsweep.results.report.tables.site_tables import metric_title
from shiftsweep.results.store.curves import metric_words
from shiftsweep.wording import list_names

_MAX_ENVIRONMENTS = 16
_MAX_COLUMNS, _MAX_NEVER_KEPT = 40, 10
_MAX_MASKS = 4


def plot_sites(scores: SiteScores) -> Plot | None:
    if not any(series.values for series in scores.series):
        return None
    if len(scores.environments) > _MAX_ENVIRONMENTS:
        return _plot_spread(scores)
    names = scores.environments
    shown, more_series = first_few(scores.shown, MAX_SERIES, "methods")
    height = 0.9 + len(names) * max(0.5, 0.1 * len(shown))
    figure, axes = panels(len(scores.metrics), height=max(1.8, height), sharey=True)
    for panel, metric in zip(axes, scores.metrics, strict=True):
        scale = 100 if is_share(metric) else 1
        for index, series in enumerate(shown):
            estimates = [series.estimate(metric, [name]) for name in names]
            panel.errorbar(
                [scale * estimate.mean for estimate in estimates],
                [row + 0.8 * ((index + 0.5) / len(shown) - 0.5) for row in range(len(names))],
                xerr=[0 if math.isnan(estimate.stderr) else scale * estimate.stderr for estimate in estimates],
                label=legend_label(series.title),
                linestyle="none",
                markersize=4.5,
                **series_style(index),
            )
        for row in range(0, len(names), 2):
            panel.axhspan(row - 0.5, row + 0.5, color="#000000", alpha=0.04, linewidth=0)
        panel.set_yticks(range(len(names)), [shorten(name, 24) for name in names])
        panel.set(ylim=(len(names) - 0.5, -0.5), xlabel=metric_title(metric))
        panel.grid(axis="y", visible=False)
    add_legend(figure, axes)
    return _captioned(figure, scores, f"Error bars are standard errors over {scores.error_bar}.", more_series)


def _plot_spread(scores: SiteScores) -> Plot:
    """With too many environments for a row each, each method has a box."""
    shown, more_series = first_few(scores.shown, MAX_SERIES, "methods")
    figure, axes = panels(len(scores.metrics), height=max(1.8, 0.9 + 0.25 * len(shown)), sharey=True)
    for panel, metric in zip(axes, scores.metrics, strict=True):
        for index, series in enumerate(shown):
            means = np.array([series.estimate(metric, [name]).mean for name in scores.environments])
            if len(values := (100 if is_share(metric) else 1) * means[np.isfinite(means)]):
                style, spans = series_style(index), np.percentile(values, [[5, 25], [95, 75]])
                panel.hlines([index, index], *spans, color=style["color"], linewidth=[1, 7])
                panel.plot(values.mean(), index, "o", markersize=5, color="white", markeredgecolor="black")
        panel.set_yticks(range(len(shown)), short_names([series.title for series in shown], 24))
        panel.set(ylim=(len(shown) - 0.5, -0.5), xlabel=metric_title(metric))
        panel.grid(axis="y", visible=False)
    reading = f"A bar covers the middle half of the {len(scores.environments):,} environments, and a line nine in ten."
    return _captioned(figure, scores, f"{reading} The dot is their mean.", more_series)


def _captioned(figure: Figure, scores: SiteScores, reading: str, left_out: str) -> Plot:
    title = "Scores in each held-out environment" if scores.is_held_out else "Scores in each environment"
    rule = f"{scores.rule} (OPTIMISTIC)" if scores.is_optimistic else scores.rule
    caption = f"Under the rule {rule}. {reading}"
    if lower := [metric_words(name) for name in scores.metrics if scores.series[0].signs.get(name, 1) < 0]:
        caption += f" Lower is better for {' and '.join(lower)}."
    return Plot(title, caption + left_out, figure)


def plot_columns(scores: SiteScores) -> Plot | None:
    masked, more_masks = first_few([series for series in scores.series if series.kept], _MAX_MASKS, "methods")
    if not masked:
        return None
    # Each trial has the words of its own training rows, and keeps none of the others.
    trials = [max(map(len, series.kept.values())) for series in masked]
    every = dict.fromkeys(name for series in masked for name in series.kept)
    counts = {name: np.array([sum(series.kept.get(name, ())) for series in masked]) for name in every}
    often = sorted(counts, key=lambda name: -(counts[name] / trials).sum())
    names, more_names = first_few(often, _MAX_COLUMNS, "columns")
    figure = Figure(figsize=(4.4 + 2 * len(masked), 1.1 + 0.21 * len(names)), layout="constrained")
    for at, panel in enumerate(figure.subplots(1, len(masked), sharey=True, squeeze=False).flat):
        series, kept = masked[at], [counts[name][at] for name in names]
        color = series_style(scores.series.index(series))["color"]
        bars = panel.barh(range(len(names)), [100 * count / trials[at] for count in kept], color=color)
        panel.bar_label(bars, [f"{count:.0f}" for count in kept], padding=2)
        panel.set_yticks(range(len(names)), [shorten(name, 30) for name in names])
        panel.set(xlim=(0, 108), ylim=(len(names) - 0.4, -0.6), xlabel="trials that keep it (%)")
        panel.set_title(f"{shorten(series.title, 40)}, {trials[at]} trials")
        panel.grid(axis="y", visible=False)
    caption = f"How often each column is kept at the step that {scores.rule} picks, over seeds and test environments."
    caption += more_names
    if more_names and (never := [name for name in often if not counts[name].any()]):
        caption += f" No trial keeps {list_names(never, _MAX_NEVER_KEPT)}."
    return Plot("Kept columns", caption + more_masks, figure)

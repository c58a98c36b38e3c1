"""A comparison on a user's own data: the scores at each site, and the columns that the masks kept."""

import math

import numpy as np
from matplotlib.figure import Figure

from shiftsweep.names import short_names
from shiftsweep.results.analysis.cells import title_of
from shiftsweep.results.analysis.claims.answer import Answer
from shiftsweep.results.analysis.site_scores import SiteScores
from shiftsweep.results.analysis.summary import Estimate
from shiftsweep.results.report.plots.canvas import (
    BLUE,
    MAX_SERIES,
    ORANGE,
    Plot,
    add_legend,
    first_few,
    legend_label,
    panels,
    series_style,
    set_titles,
)
from shiftsweep.results.report.tables.layout import format_estimate, is_share
from shiftsweep.results.report.tables.site_tables import metric_title
from shiftsweep.results.store.curves import metric_words
from shiftsweep.wording import list_names

_MAX_ENVIRONMENTS = 16
_MAX_COLUMNS, _MAX_NEVER_KEPT = 40, 10
_MAX_MASKS = 4


def plot_methods(scores: SiteScores, answer: Answer) -> Plot:
    """The answer's score for each method, the best first."""
    metric, chosen = answer.headline.metric, title_of(answer.recommendation.results)
    sites, scale = scores.having(metric), 100 if is_share(metric) else 1
    means = {series.title: series.estimate(metric, sites).mean for series in scores.shown}
    ranked = sorted(
        (series for series in scores.shown if not math.isnan(means[series.title])),
        key=lambda series: means[series.title],
        reverse=answer.headline.higher_is_better,
    )
    always = {chosen, *(series.title for series in scores.derived)}
    shown = [series for rank, series in enumerate(ranked) if rank < MAX_SERIES or series.title in always]
    figure, (panel,) = panels(1, height=0.75 + 0.19 * max(3, len(shown)))
    if len(sites) > 1:
        spots = [(scale * item.estimate(metric, [site]).mean, row) for row, item in enumerate(shown) for site in sites]
        panel.plot(*zip(*spots, strict=True), "|", color="#888888", label="one site")
    else:
        found = enumerate(series.estimate(metric, sites) for series in shown)
        ends = [(scale * (item.mean + side * item.stderr), row) for row, item in found for side in (-1, 1, math.nan)]
        if any(math.isfinite(end) for end, _ in ends):
            panel.plot(*zip(*ends, strict=True), color="#888888", label=f"standard error over {scores.error_bar}")
    for row, series in enumerate(shown):
        mean, is_chosen = means[series.title], series.title == chosen and answer.beats_constant
        marker, color, label = ("D", ORANGE, "use this") if is_chosen else ("o", BLUE, "mean")
        panel.plot(scale * mean, row, marker, color=color, label=label)
        text, weight = format_estimate(metric, Estimate(mean)), "bold" if is_chosen else "normal"
        panel.text(1.03, row, text, transform=panel.get_yaxis_transform(), va="center", weight=weight)
    auto = scores.derived[0] if scores.chosen else None
    names = [f"{item.title} (expect this)" if item is auto and answer.beats_constant else item.title for item in shown]
    panel.set_yticks(range(len(shown)), short_names(names, 24))
    better = "higher" if answer.headline.higher_is_better else "lower"
    panel.set(ylim=(max(1, len(shown)) - 0.5, -0.5), xlabel=f"{metric_title(metric)}, {better} is better")
    add_legend(figure, [panel])
    caption = "The choice goes by the reason above, so it need not be the first row."
    caption += " A method's own score flatters it once it has been chosen, and that of auto does not." if auto else ""
    caption += f" Only the best {MAX_SERIES} of {len(ranked)} methods are drawn." if len(shown) < len(ranked) else ""
    return Plot(f"Each method {'at the held-out sites' if scores.is_held_out else 'on the test rows'}", caption, figure)


def plot_sites(scores: SiteScores) -> Plot | None:
    if not any(series.values for series in scores.series):
        return None
    if len(scores.environments) > _MAX_ENVIRONMENTS:
        return _plot_spread(scores)
    names = scores.environments
    shown, more_series = first_few(scores.shown, MAX_SERIES, "methods")
    height = 0.7 + len(names) * max(0.5, 0.1 * len(shown))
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
        panel.set_yticks(range(len(names)), short_names(names, 24))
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
    figure = Figure(figsize=(4.4 + 2 * len(masked), 1.3 + 0.21 * len(names)), layout="constrained")
    for at, panel in enumerate(figure.subplots(1, len(masked), sharey=True, squeeze=False).flat):
        series, kept = masked[at], [counts[name][at] for name in names]
        color = series_style(scores.series.index(series))["color"]
        bars = panel.barh(range(len(names)), [100 * count / trials[at] for count in kept], color=color)
        panel.bar_label(bars, [f"{count:.0f}" for count in kept], padding=2)
        panel.set_yticks(range(len(names)), short_names(names, 30))
        panel.set(xlim=(0, 108), ylim=(len(names) - 0.4, -0.6), xlabel="trials that keep it (%)")
        panel.grid(axis="y", visible=False)
    set_titles(
        figure.axes, [f"{series.title}, {count} trials" for series, count in zip(masked, trials, strict=True)], 26
    )
    caption = f"How often each column is kept at the step that {scores.rule} picks, over seeds and test environments."
    caption += more_names
    if more_names and (never := [name for name in often if not counts[name].any()]):
        caption += f" No trial keeps {list_names(never, _MAX_NEVER_KEPT)}."
    return Plot("Kept columns", caption + more_masks, figure)

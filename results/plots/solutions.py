"""What the ridge searches found: how many solutions, how different, and how they score in cross-play."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from shiftsweep.names import shorten
from shiftsweep.results.analysis.cells import CellResults, describe_point
from shiftsweep.results.analysis.cross_play import CrossPlay, summarize_cross_play
from shiftsweep.results.plots.canvas import (
    MAX_SERIES,
    Plot,
    count_seeds,
    legend_label,
    plot_each,
    series_style,
)
from shiftsweep.results.plots.ridges import first_searches
from shiftsweep.results.store.records import RidgeRecord


def by_grid_point(cells: list[CellResults]) -> list[tuple[str, list[CellResults]]]:
    """The methods that have results at each point, under a title for their panel."""
    by_point: dict[str, list[CellResults]] = defaultdict(list)
    for results in cells:
        if results.done:
            by_point[", ".join(describe_point(results.cell.point))].append(results)
    return [
        (", ".join(filter(None, [point, count_seeds(len(results.done) for results in group)])), group)
        for point, group in by_point.items()
    ]


def plot_budget(cells: list[CellResults]) -> Plot | None:
    methods = list(dict.fromkeys(results.cell.label for results in cells))

    def draw(panel: Axes, group: list[CellResults]) -> None:
        trials = [trial for results in group for trial in results.done]
        is_share = all(trial.curves.columns("solutions_found", "search").size for trial in trials)
        metric, scale = ("solutions_found", 100) if is_share else ("distinct_solutions", 1)
        longest = max(len(trial.curves.steps) for trial in trials)
        for results in group[:MAX_SERIES]:
            columns = [trial.curves.columns(metric, "search")[:, 0] for trial in results.done]
            # A search that ran out of ridges keeps what it had found.
            found = scale * np.array([np.pad([0, *column], (0, longest - len(column)), "edge") for column in columns])
            mean, color = found.mean(axis=0), series_style(methods.index(results.cell.label))["color"]
            panel.plot(mean, color=color, label=legend_label(results.cell.label))
            if len(found) > 1:
                error = found.std(axis=0, ddof=1) / np.sqrt(len(found))
                panel.fill_between(range(len(mean)), mean - error, mean + error, color=color, alpha=0.2, lw=0)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.set(xlabel="rides or runs", ylabel="solutions found (%)" if is_share else "distinct solutions")
        panel.set_ylim(0, 103 if is_share else None)

    caption = "Means over seeds, with their standard errors. A ride of Ridge Rider costs more than a baseline's run."
    return plot_each("Solutions found against budget", caption, by_grid_point(cells), draw)


def plot_cross_play(cells: list[CellResults]) -> Plot | None:
    played = [(results, found) for results in cells if (found := summarize_cross_play(results.ridge_searches))]
    highest = max((found.payoffs.max() for _, found in played), default=1)

    def draw(panel: Axes, found: CrossPlay) -> None:
        image = panel.imshow(found.payoffs, vmin=min(0, found.payoffs.min()), vmax=highest, interpolation="nearest")
        panel.figure.colorbar(image, ax=panel, label="payoff")
        panel.set(xlabel="run", ylabel="run")
        panel.grid(visible=False)

    named = [
        (f"{results.title}, fingerprint {found.best}: {found.scores[found.best]:.3f}", found)
        for results, found in played
    ]
    caption = (
        "What each pair of independent runs earns with the fingerprint that is best over all pairs. The diagonal is "
        "self-play. The table's figure is stricter: there, no pair takes part in choosing its fingerprint."
    )
    return plot_each("Cross-play", caption, named, draw, height=3.6)


def plot_disagreement(cells: list[CellResults]) -> Plot | None:
    def draw(panel: Axes, record: RidgeRecord) -> None:
        found = record.search["disagreement"]
        is_share = found["measure"] == "predictions"
        matrix = np.array(found["matrix"]) * (100 if is_share else 1)
        image = panel.imshow(matrix, vmin=0, vmax=None if matrix.any() else 1, cmap="Blues")
        panel.figure.colorbar(image, ax=panel, label="predictions that differ (%)" if is_share else "distance")
        names = [shorten(name, 10) for name in found["fingerprints"]]
        panel.set_xticks(range(len(names)), names, rotation=90, fontsize=7)
        panel.set_yticks(range(len(names)), names, fontsize=7)
        panel.grid(visible=False)

    caption = (
        "Up to 20 distinct solutions, best validation score first. They are compared by their predictions, "
        "or by their parameters if the problem makes none."
    )
    named = first_searches(cells, lambda record: record.search.get("disagreement"))
    return plot_each("Disagreement between solutions", caption, named, draw, height=3.2)

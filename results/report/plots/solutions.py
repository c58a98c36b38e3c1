"""What the ridge searches found: how many solutions for the work, how different, what they use, and cross-play."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from shiftsweep.names import short_names
from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.cross_play import CrossPlay, summarize_cross_play
from shiftsweep.results.analysis.ridges import costs, counts
from shiftsweep.results.report.plots.canvas import (
    MAX_SERIES,
    Plot,
    by_grid_point,
    method_styles,
    plot_each,
    series_style,
)
from shiftsweep.results.report.plots.ridges import first_searches, plot_losses, plot_spectrum, plot_surface, plot_tree
from shiftsweep.results.report.tables.predictors import describe_reliance, group_by_predictions
from shiftsweep.results.store.records import RidgeRecord

_MAX_SEEDS = 20
_STYLES = {"ignores the shortcut": 0, "follows the shortcut": 1, "partly uses the shortcut": 6}


def plot_reliance(cells: list[CellResults]) -> Plot | None:
    def draw(panel: Axes, results: CellResults) -> None:
        records = results.ridge_searches[:_MAX_SEEDS]
        for row, record in enumerate(records):
            rides = [ride for group in group_by_predictions(record) for ride in group]
            for kind, index in _STYLES.items():
                chosen = [ride for ride in rides if describe_reliance(ride) == kind]
                if rates := [100 * ride["metrics"]["flip_rate"] for ride in chosen]:
                    panel.plot(rates, [row] * len(rates), ls="none", alpha=0.7, label=kind, **series_style(index))
                if chosen and index < 2 and results.cell.config.method.name == "ridge_rider":
                    extreme, place, side = (min, -4, "right") if index == 0 else (max, 104, "left")
                    name = chosen[rates.index(extreme(rates))]["fingerprint"]
                    panel.text(place, row, name, ha=side, va="center", fontsize=8, clip_on=True)
        panel.set_yticks(range(len(records)), [str(record.plan.seed) for record in records])
        margin = 6 + 4 * max((len(text.get_text()) for text in panel.texts), default=0)
        panel.set(xticks=range(0, 101, 25), xlim=(-margin, 100 + margin), ylim=(len(records) - 0.4, -0.6))
        panel.set(xlabel="flip rate (%)", ylabel="seed")

    named = [
        (results.title, results)
        for results in cells
        if any("flip_rate" in ride["metrics"] for record in results.ridge_searches for ride in record.rides)
    ]
    caption = (
        "Each mark is a solution. Its flip rate is the share of its test predictions that change when only the "
        "spurious feature does. The fingerprints name a tree's outermost solution at either end."
    )
    return plot_each("Which solutions use the shortcut", caption, named, draw)


def plot_cost(cells: list[CellResults]) -> Plot | None:
    styles = method_styles(cells)

    def draw(panel: Axes, group: list[CellResults]) -> None:
        for results in group[:MAX_SERIES]:
            curves = [trial.curves for trial in results.done]
            spent = np.unique([0, *np.concatenate([costs(one) for one in curves])])
            found = [np.r_[0, counts(one)][np.searchsorted(costs(one), spent, side="right")] for one in curves]
            panel.step(spent, np.mean(found, axis=0), where="post", markevery=[-1], **styles[results.cell.label])
        panel.yaxis.set_major_locator(MaxNLocator(integer=True))
        panel.set(xlabel="gradients", ylabel="distinct predictions", ylim=(0, None))

    def is_counted(results: CellResults) -> bool:
        return all(
            trial.curves.columns("distinct_predictions", "search").size and np.isfinite(costs(trial.curves)).all()
            for trial in results.done
        )

    caption = (
        "Solutions that differ on more than min_disagreement of the validation rows, as a mean over seeds. The cost "
        "is in gradients on one batch, and a Hessian-vector product counts as two."
    )
    return plot_each("Distinct predictions against cost", caption, _finished_by_point(filter(is_counted, cells)), draw)


def plot_budget(cells: list[CellResults]) -> Plot | None:
    styles = method_styles(cells)

    def draw(panel: Axes, group: list[CellResults]) -> None:
        trials = [trial for results in group for trial in results.done]
        is_share = all(trial.curves.columns("solutions_found", "search").size for trial in trials)
        metric, scale = ("solutions_found", 100) if is_share else ("distinct_solutions", 1)
        longest = max(len(trial.curves.steps) for trial in trials)
        for results in group[:MAX_SERIES]:
            columns = [trial.curves.columns(metric, "search")[:, 0] for trial in results.done]
            # A search that ran out of ridges keeps what it had found.
            found = scale * np.array([np.pad([0, *column], (0, longest - len(column)), "edge") for column in columns])
            mean, color = found.mean(axis=0), styles[results.cell.label]["color"]
            panel.plot(mean, color=color, label=styles[results.cell.label]["label"])
            if len(found) > 1:
                error = found.std(axis=0, ddof=1) / np.sqrt(len(found))
                panel.fill_between(range(len(mean)), mean - error, mean + error, color=color, alpha=0.2, lw=0)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.set(xlabel="rides or runs", ylabel="solutions found (%)" if is_share else "distinct solutions")
        panel.set_ylim(0, 103 if is_share else None)

    caption = "Means over seeds, with their standard errors. A ride of Ridge Rider costs more than a baseline's run."
    return plot_each("Solutions found against budget", caption, _finished_by_point(cells), draw)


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
        "self-play. The text and the table are stricter: there, no pair takes part in choosing its fingerprint."
    )
    return plot_each("Cross-play", caption, named, draw, height=3.6)


def plot_disagreement(cells: list[CellResults]) -> Plot | None:
    def draw(panel: Axes, record: RidgeRecord) -> None:
        found = record.search["disagreement"]
        is_share = found["measure"] == "predictions"
        matrix = np.array(found["matrix"]) * (100 if is_share else 1)
        image = panel.imshow(matrix, vmin=0, vmax=None if matrix.any() else 1, cmap="Blues")
        panel.figure.colorbar(image, ax=panel, label="predictions that differ (%)" if is_share else "distance")
        names = short_names(found["fingerprints"], 12)
        panel.set_xticks(range(len(names)), names, rotation=90, fontsize=7)
        panel.set_yticks(range(len(names)), names, fontsize=7)
        panel.grid(visible=False)

    caption = (
        "Up to 20 distinct solutions, best validation score first. They are compared by their predictions, "
        "or by their parameters if the problem makes none."
    )
    named = first_searches(cells, lambda record: record.search.get("disagreement"))
    return plot_each("Disagreement between solutions", caption, named, draw, height=3.2)


def _finished_by_point(cells: Iterable[CellResults]) -> list[tuple[str, list[CellResults]]]:
    return by_grid_point((results for results in cells if results.done), lambda results: len(results.done))


RIDGE_PLOTS = (
    plot_surface,
    plot_cross_play,
    plot_reliance,
    plot_cost,
    plot_budget,
    plot_tree,
    plot_spectrum,
    plot_losses,
    plot_disagreement,
)

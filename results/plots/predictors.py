"""Solutions by what they predict: which use the shortcut, and how many there are for the work spent."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.ridges import costs, counts
from shiftsweep.results.plots.canvas import MAX_SERIES, Plot, legend_label, plot_each, series_style
from shiftsweep.results.plots.solutions import by_grid_point
from shiftsweep.results.tables.predictors import describe_reliance, group_by_predictions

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
    methods = list(dict.fromkeys(results.cell.label for results in cells))

    def draw(panel: Axes, group: list[CellResults]) -> None:
        for results in group[:MAX_SERIES]:
            curves = [trial.curves for trial in results.done]
            spent = np.unique([0, *np.concatenate([costs(one) for one in curves])])
            found = [np.r_[0, counts(one)][np.searchsorted(costs(one), spent, side="right")] for one in curves]
            style = series_style(methods.index(results.cell.label))
            label = legend_label(results.cell.label)
            panel.step(spent, np.mean(found, axis=0), where="post", markevery=[-1], label=label, **style)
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
    return plot_each("Distinct predictions against cost", caption, by_grid_point([*filter(is_counted, cells)]), draw)

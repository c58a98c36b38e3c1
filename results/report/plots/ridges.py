"""The inside of a ridge search. Each panel shows the first seed of a method at a grid point."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.ridges import tree_layout
from shiftsweep.results.report.plots.canvas import BLUE, GREEN, ORANGE, Plot, plot_each, series_style
from shiftsweep.results.store.records import Ride, RidgeRecord
from shiftsweep.wording import amount

MAX_RIDES = 200
_MAX_LABELLED = 12
_GREY = "#999999"
_FEW_RIDES = f" At most the first {MAX_RIDES} rides are drawn."


def first_searches(cells: list[CellResults], keep: Callable[[RidgeRecord], Any]) -> list[tuple[str, RidgeRecord]]:
    firsts = [(results, next(filter(keep, results.ridge_searches), None)) for results in cells]
    return [(f"{results.title}, seed {record.plan.seed}", record) for results, record in firsts if record]


def plot_tree(cells: list[CellResults]) -> Plot | None:
    def draw(panel: Axes, record: RidgeRecord) -> None:
        rides = record.rides[:MAX_RIDES]
        spots = tree_layout(rides)
        for ride in rides:
            panel.plot(*zip(spots[ride["parent"]], spots[ride["fingerprint"]], strict=True), color="#CCCCCC", lw=0.7)
        size = 6 if len(rides) <= 40 else 3.5
        kinds: list[tuple[str, Callable[[Ride], Any], dict[str, Any]]] = [
            ("new solution", lambda r: r["is_new"], {"color": BLUE, "ms": size}),
            ("merged with an earlier one", lambda r: r["same_as"], {"mec": BLUE, "mfc": "white", "ms": size}),
            ("no solution", lambda r: not (r["is_new"] or r["same_as"]), {"color": _GREY, "ms": size / 1.6}),
            ("chosen", lambda r: r["chosen"], {"mec": ORANGE, "mfc": "none", "mew": 2, "ms": size + 6}),
        ]
        for label, belongs, style in kinds:
            if points := [spots[ride["fingerprint"]] for ride in rides if belongs(ride)]:
                panel.plot(*zip(*points, strict=True), "o", label=label, **style)
        panel.plot(*spots[""], "s", color="black", label="start")
        for ride in rides if len(rides) <= _MAX_LABELLED else []:
            choice, spot = ride["fingerprint"].rpartition("/")[2], spots[ride["fingerprint"]]
            panel.annotate(choice, spot, (0, -16), textcoords="offset points", ha="center", fontsize=8)
        panel.set(xticks=[], ylabel="depth", ylim=(max(depth for _, depth in spots.values()) + 0.4, -0.2))
        panel.yaxis.set_major_locator(MaxNLocator(integer=True))
        panel.spines["bottom"].set_visible(False)

    caption = "Each edge is a ride. A fingerprint is the ridge's index and sign at each branching." + _FEW_RIDES
    return plot_each("Search tree", caption, first_searches(cells, _rode_ridges), draw)


def plot_spectrum(cells: list[CellResults]) -> Plot | None:
    def draw(panel: Axes, record: RidgeRecord) -> None:
        values, settings = np.array(record.search["spectrum"]), record.plan.config.method.settings
        negative = values < -settings["min_curvature"]
        for label, chosen, color in (("negative: a ridge", negative, ORANGE), ("not negative", ~negative, _GREY)):
            panel.plot(np.flatnonzero(chosen), values[chosen], "o", ms=4, color=color, label=label)
        panel.axhline(0, color="black", lw=0.6)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.set_xlabel(f"index (gradient norm {amount(record.search['gradient_norm'], 1)})")
        panel.set_ylabel("eigenvalue" if settings["hessian"] == "exact" else "Ritz value")

    caption = (
        "The Hessian where the search starts, which is a saddle if the gradient's norm is near 0. "
        "With an approximate Hessian only the extreme Ritz values are close to eigenvalues."
    )
    return plot_each("Spectrum at the saddle", caption, first_searches(cells, _rode_ridges), draw)


def plot_losses(cells: list[CellResults]) -> Plot | None:
    def draw(panel: Axes, record: RidgeRecord) -> None:
        starts = {"": 0}
        for ride in record.rides[:MAX_RIDES]:
            steps = starts[ride["parent"]] + np.arange(len(ride["losses"]))
            starts[ride["fingerprint"]] = int(steps[-1])
            index = int(ride["fingerprint"].partition("/")[0][:-1])
            color, label = (series_style(index)["color"], f"ridge {index}") if index < 6 else (_GREY, "later ridges")
            panel.plot(steps, ride["losses"], color=color, lw=1, alpha=0.8, label=label)
            if ride["finished"]:
                drop = ([steps[-1]] * 2, [ride["losses"][-1], ride["loss"]])
                panel.plot(*drop, ":", color=color, lw=0.8)
                panel.plot(steps[-1], ride["loss"], "v", color="black", ms=4, label="after the finish")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.set(xlabel="steps from the start", ylabel="loss")

    caption = "A ride starts where its parent ended, and has the colour of the first ridge on its way." + _FEW_RIDES
    return plot_each("Loss along each ridge", caption, first_searches(cells, _rode_ridges), draw)


def plot_surface(cells: list[CellResults]) -> Plot | None:
    named = first_searches(cells, lambda record: record.search.get("surface"))
    # One view for all the methods on a problem: the widest.
    widest: dict[str, dict[str, Any]] = {}
    for _, record in sorted(named, key=lambda item: np.ptp(item[1].search["surface"]["x"])):
        widest[repr((record.plan.config.sections["problem"], record.plan.seed))] = record.search["surface"]

    def draw(panel: Axes, record: RidgeRecord) -> None:
        surface = widest[repr((record.plan.config.sections["problem"], record.plan.seed))]
        losses = np.ma.masked_invalid(surface["loss"])
        # Levels at quantiles of the lower part, where the minima are.
        levels = np.unique(np.quantile(losses.compressed(), np.linspace(0, 1, 16) ** 2 * 0.6))
        if len(levels) > 1:
            panel.contourf(surface["x"], surface["y"], losses, levels, colors=_shades(len(levels)), extend="max")
        for ride in record.rides[:MAX_RIDES]:
            if len(ride["path"]) > 1:
                panel.plot(*zip(*ride["path"], strict=True), color=ORANGE, lw=2, label="ride")
            if ride["point"] and ride["finished"]:
                line = zip(ride["path"][-1], ride["point"], strict=True)
                panel.plot(*line, ":", color="black", lw=1, label="gradient descent, start to end")
            if ride["point"]:
                panel.plot(*ride["point"], "*", color=GREEN, mec="white", ms=13, label="solution", zorder=3)
        panel.set(xlabel="first parameter", ylabel="second parameter", aspect="equal")
        panel.grid(visible=False)

    return plot_each("Paths on the surface", "The stronger the blue, the lower the loss.", named, draw, height=3.9)


def _shades(count: int) -> list[tuple[float, float, float]]:
    return [
        (0.35 + 0.63 * share, 0.5 + 0.48 * share, 0.7 + 0.29 * share) for share in np.linspace(0, 1, count).tolist()
    ]


def _rode_ridges(record: RidgeRecord) -> bool:
    return record.plan.config.method.name == "ridge_rider"

"""What happened during training: the scores over time, and where the mask left weights."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from shiftsweep.names import shorten
from shiftsweep.results.analysis.cells import CellResults, describe_point
from shiftsweep.results.plots.canvas import (
    MAX_PANELS,
    MAX_SERIES,
    Plot,
    add_legend,
    count_seeds,
    first_few,
    legend_label,
    panel_title,
    panels,
    series_style,
)
from shiftsweep.results.store.curves import Curves, Floats
from shiftsweep.results.store.records import TrialRecord

_MAX_LABELLED_LAYERS = 12
_UNLIKE = " A repeat of the search is left out if its winner has other {} than that of the first."


def plot_training(cells: list[CellResults]) -> Plot | None:
    by_point: dict[str, list[CellResults]] = defaultdict(list)
    for results in cells:
        if results.done:
            by_point[", ".join(describe_point(results.cell.point))].append(results)
    if not by_point:
        return None
    methods = list(dict.fromkeys(results.cell.label for results in cells))
    shown, left_out = first_few(list(by_point.items()), MAX_PANELS, "grid points")
    figure, axes = panels(len(shown), sharey=True)
    score = cells[0].cell.facts.score
    scale = 100 if score == "accuracy" else 1
    for panel, (point, group) in zip(axes, shown, strict=True):
        for results in group[:MAX_SERIES]:
            trials = _alike(results, _steps)
            curves = [trial.curves for trial in trials]
            color = series_style(methods.index(results.cell.label))["color"]
            worst = np.mean([_worst_test(c) for c in curves], axis=0)
            train = np.mean([c.columns(score, "train").mean(axis=1) for c in curves], axis=0)
            steps, label = curves[0].steps, legend_label(results.cell.label)
            panel.plot(steps, scale * worst, color=color, label=label, marker="." if len(steps) < 3 else "")
            panel.plot(steps, scale * train, color=color, linestyle="--", linewidth=1, gid=f"{label}, training")
            for warmup in sorted({trial.plan.config.method.settings.get("warmup_steps") or 0 for trial in trials}):
                if 0 < warmup < steps[-1]:
                    panel.axvline(warmup, color="#888888", linestyle=":", linewidth=1, label="penalty starts")
        seeds = count_seeds(len(_alike(results, _steps)) for results in group)
        panel.set_title(panel_title(", ".join(filter(None, [point, seeds]))))
        panel.set(xlabel="step", ylabel="accuracy (%)" if score == "accuracy" else "RMSE")
    add_legend(figure, axes)
    caption = "Solid: the worst test environment. Dashed: training. Means over seeds, with no rule applied."
    caption += _UNLIKE.format("steps") * any(len(_alike(results, _steps)) < len(results.done) for results in cells)
    return Plot("Training curves", caption + left_out, figure)


def plot_layers(cells: list[CellResults]) -> Plot | None:
    sparse = [results for results in cells if results.done and _layers(results.done[0].curves)]
    if not sparse:
        return None
    shown, left_out = first_few(sparse, MAX_PANELS, "sparse models")
    figure, axes = panels(len(shown), height=2.4, sharey=True)
    for panel, results in zip(axes, shown, strict=True):
        layers, trials = _layers(results.done[0].curves), _alike(results, _layers)
        shares = 100 * _final(trials, layers, "kept_fraction")
        bars = panel.bar(range(len(layers)), shares, color=series_style(0)["color"], width=0.6)
        if len(layers) <= _MAX_LABELLED_LAYERS:
            names = [shorten(layer.removesuffix(".weight"), 16) for layer in layers]
            panel.set_xticks(range(len(layers)), names, rotation=0 if len(layers) <= 4 else 60)
            panel.bar_label(bars, [f"{count:,.0f}" for count in _final(trials, layers, "kept_weights")])
        else:
            panel.set_xlabel("layer")
            panel.locator_params(axis="x", integer=True)
        panel.set_title(panel_title(f"{results.title}, {count_seeds([len(trials)])}"))
        panel.set(ylabel="weights kept (%)", ylim=(0, 112))
        panel.grid(axis="x", visible=False)
    caption = "The share and the number of each layer's weights that the mask keeps at the last step."
    caption += _UNLIKE.format("layers") * any(len(_alike(results, _layers)) < len(results.done) for results in sparse)
    return Plot("Kept weights per layer", caption + left_out, figure)


def _alike(results: CellResults, shape: Callable[[Curves], object]) -> list[TrialRecord]:
    """The trials that can be averaged with the first. Each repeat of a search has a winner of its own."""
    shapes = [(trial, shape(trial.curves)) for trial in results.done]
    return [trial for trial, its in shapes if its == shapes[0][1]]


def _steps(curves: Curves) -> list[int]:
    return list(curves.steps)


def _worst_test(curves: Curves) -> Floats:
    worst: Floats = curves.sign * curves.merits("test").min(axis=1)
    return worst


def _layers(curves: Curves) -> list[str]:
    return [env for split, env, metric in curves.keys if (split, metric) == ("model", "kept_fraction")]


def _final(trials: list[TrialRecord], layers: list[str], metric: str) -> Floats:
    rows = [
        [trial.curves.values[-1, trial.curves.keys.index(("model", layer, metric))] for layer in layers]
        for trial in trials
    ]
    means: Floats = np.mean(rows, axis=0)
    return means

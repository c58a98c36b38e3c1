"""What happened during training: the scores over time, and where the mask left weights."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from shiftsweep.names import short_names, text_width
from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.report.plots.canvas import (
    BLUE,
    MAX_SERIES,
    Plot,
    by_grid_point,
    count_seeds,
    method_styles,
    plot_each,
)
from shiftsweep.results.store.curves import INFERRED, Curves, Floats
from shiftsweep.results.store.records import TrialRecord

_MAX_LABELLED_LAYERS = 12
_UNLIKE = " A repeat of the search is left out if its winner has other {} than that of the first."


def plot_training(cells: list[CellResults]) -> Plot | None:
    styles, score = method_styles(cells), cells[0].cell.metric
    scale = score.sign * score.scale

    def draw(panel: Axes, group: list[CellResults]) -> None:
        for results in group[:MAX_SERIES]:
            trials, style = _alike(results, _steps), styles[results.cell.label]
            curves = [trial.curves for trial in trials]
            worst = np.mean([c.merits("test").min(axis=1) for c in curves], axis=0)
            train = np.mean([c.merits("train").mean(axis=1) for c in curves], axis=0)
            steps, color, label = curves[0].steps, style["color"], style["label"]
            panel.plot(steps, scale * worst, color=color, label=label, marker="." if len(steps) < 3 else "")
            panel.plot(steps, scale * train, color=color, linestyle="--", linewidth=1, gid=f"{label}, training")
            if sides := [c.merits(INFERRED).min(axis=1) for c in curves if c.shortcuts]:
                values, name = scale * np.mean(sides, axis=0), f"{label}, worst inferred group"
                panel.plot(steps, values, color=color, linestyle="-.", linewidth=1, gid=name)
            for warmup in sorted({trial.plan.config.method.settings.get("warmup_steps") or 0 for trial in trials}):
                if 0 < warmup < steps[-1]:
                    panel.axvline(warmup, color="#888888", linestyle=":", linewidth=1, label="penalty starts")
        panel.set(xlabel="step", ylabel=score.axis_title)

    named = by_grid_point((results for results in cells if results.done), lambda results: len(_alike(results, _steps)))
    caption = "Solid: the worst test environment. Dashed: training. Means over seeds, with no rule applied."
    if any(trial.curves.shortcuts for results in cells for trial in results.done):
        caption += " Dashes with dots: the worst inferred group of the validation rows."
    if any(len(_alike(results, _steps)) < len(results.done) for results in cells):
        caption += _UNLIKE.format("steps")
    return plot_each("Training curves", caption, named, draw, "grid points", columns=3, sharey=True)


def plot_layers(cells: list[CellResults]) -> Plot | None:
    def draw(panel: Axes, trials: list[TrialRecord]) -> None:
        layers = _layers(trials[0].curves)
        bars = panel.bar(range(len(layers)), 100 * _final(trials, layers, "kept_fraction"), color=BLUE, width=0.6)
        if len(layers) <= _MAX_LABELLED_LAYERS:
            names = short_names((layer.removesuffix(".weight") for layer in layers), 16)
            turn = 0 if len(layers) * (max(map(text_width, names)) + 1) <= 36 else 90
            panel.set_xticks(range(len(layers)), names, rotation=turn)
            panel.bar_label(
                bars,
                [f"{count:,.0f}" for count in _final(trials, layers, "kept_weights")],
                rotation=0 if len(layers) <= 4 else 90,
                padding=1,
            )
        else:
            panel.set_xlabel("layer")
            panel.locator_params(axis="x", integer=True)
        panel.set(ylabel="weights kept (%)", ylim=(0, 112))
        panel.grid(axis="x", visible=False)

    sparse = [(r, _alike(r, _layers)) for r in cells if r.done and _layers(r.done[0].curves)]
    named = [(f"{results.title}, {count_seeds([len(trials)])}", trials) for results, trials in sparse]
    caption = "The share and the number of each layer's weights that the mask keeps at the last step."
    if any(len(trials) < len(results.done) for results, trials in sparse):
        caption += _UNLIKE.format("layers")
    layout = {"columns": 3, "height": 2.4, "sharey": True}
    return plot_each("Kept weights per layer", caption, named, draw, "sparse models", **layout)


def _alike(results: CellResults, shape: Callable[[Curves], object]) -> list[TrialRecord]:
    """The trials that can be averaged with the first. Each repeat of a search has a winner of its own."""
    shapes = [(trial, shape(trial.curves)) for trial in results.done]
    return [trial for trial, its in shapes if its == shapes[0][1]]


def _steps(curves: Curves) -> list[int]:
    return list(curves.steps)


def _layers(curves: Curves) -> list[str]:
    return [env for split, env, metric in curves.keys if (split, metric) == ("model", "kept_fraction")]


def _final(trials: list[TrialRecord], layers: list[str], metric: str) -> Floats:
    rows = [
        [trial.curves.values[-1, trial.curves.keys.index(("model", layer, metric))] for layer in layers]
        for trial in trials
    ]
    means: Floats = np.mean(rows, axis=0)
    return means

"""Whether a model's probabilities hold at each test site."""

from itertools import count, takewhile

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from shiftsweep.names import short_names
from shiftsweep.results.analysis.site_scores import Series, SiteScores
from shiftsweep.results.report.plots.canvas import BLUE, Plot, first_few, panels, set_titles
from shiftsweep.results.store.curves import Floats
from shiftsweep.wording import list_names

_MAX_SITES, _FEWEST_ROWS = 24, 25
# A class with a smaller share gets axes that spread out the small probabilities.
_RARE = 0.2
_ROOT_TICKS = (0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.7, 1)


def plot_reliability(scores: SiteScores, title: str, classes: list[str]) -> Plot | None:
    """Of the method of that `title`."""
    series = next(series for series in scores.series if series.title == title)
    found = {site: bins for site in scores.folds or scores.environments if len(bins := pool_bins(series, site))}
    if not found:
        return None
    rows, _, observed = np.concatenate([*found.values()]).T
    rate, axis = np.average(observed, weights=rows), "confidence in the predicted class"
    if is_binary := len(classes) == 2:
        is_first = rate > 1 - _RARE
        axis = f"predicted probability of {list_names([short_names(classes, 14)[0 if is_first else 1]])}"
        found = {site: [0, 1, 1] + bins * [1, -1, -1] if is_first else bins for site, bins in found.items()}
    is_rare = is_binary and min(rate, 1 - rate) < _RARE
    unit = "fold" if scores.folds else "site"
    sites, left_out = first_few([*found], _MAX_SITES, f"{unit}s")
    figure, axes = panels(len(sites), columns=3 if len(sites) in (5, 6, 9) else 4, height=2.9)
    figure.set_figwidth(min(figure.get_figwidth(), 1.2 + 3 * len(sites)))
    for panel, site in zip(axes, sites, strict=True):
        _draw(panel, found[site], is_rare)
        predicted, observed = np.average(found[site][:, 1:], axis=0, weights=found[site][:, 0])
        panel.set_xlabel(f"{axis}\n(mean {predicted:.1%})")
        panel.set_ylabel(f"{'observed share' if is_binary else 'share that is right'}\n(overall {observed:.1%})")
    set_titles(axes, sites, 28, size=8.5)
    caption = (
        f"For {title}, the test rows of each {unit} are grouped by their predicted probability, and "
        "averaged over the seeds. On the diagonal, the probabilities can be taken as they are. Above it they are too "
        "low, and below it too high. The bars are 95% intervals for independent rows."
    )
    caption += " The errors of a fold's sites can cancel." if scores.folds else ""
    caption += " The axes are stretched near 0, as the class is rare." if is_rare else ""
    return Plot("Reliability of the probabilities", caption + left_out, figure)


def pool_bins(series: Series, site: str) -> Floats:
    """A row for each bin: its test rows, their mean probability and the observed share. Small bins are joined."""
    pooled: list[Floats] = []
    for prefix in takewhile(lambda name: f"{name}/rows" in series.values, map("reliability/{}".format, count())):
        parts = [series.values[f"{prefix}/{name}"].get(site, {}) for name in ("rows", "predicted", "observed")]
        rows, predicted, observed = (np.array([*by_seed.values()]) for by_seed in parts)
        if rows.sum() > 0:
            sums = np.mean([rows, rows * predicted, rows * observed], axis=1)
            pooled.append(pooled.pop() + sums if pooled and pooled[-1][0] < _FEWEST_ROWS else sums)
    if len(pooled) > 1 and pooled[-1][0] < _FEWEST_ROWS / 2:
        pooled.append(pooled.pop() + pooled.pop())
    return np.array([[rows, predicted / rows, observed / rows] for rows, predicted, observed in pooled])


def _draw(panel: Axes, bins: Floats, is_rare: bool) -> None:
    rows, predicted, observed = bins.T
    # Wilson's interval, which has a width even where a bin has no positive row.
    weight = 1.96**2 / rows
    middle = (observed + weight / 2) / (1 + weight)
    half = np.sqrt(weight * observed * (1 - observed) + weight**2 / 4) / (1 + weight)
    bars = np.abs([observed - (middle - half), middle + half - observed])
    dots = panel.errorbar(predicted, observed, bars, color=BLUE, fmt="o-", markersize=4, elinewidth=0.8, clip_on=False)
    dots.set_label("")
    top = min(1, 1.1 * max(predicted.max(), (middle + half).max())) if is_rare else 1
    panel.plot([0, 1], [0, 1], color="#888888", linestyle="--", linewidth=0.8, transform=panel.transAxes)
    if is_rare:
        root = (lambda values: np.sqrt(np.clip(values, 0, None)), np.square)
        panel.set_xscale("function", functions=root)
        panel.set_yscale("function", functions=root)
        panel.set(xticks=_ROOT_TICKS, yticks=_ROOT_TICKS)
    panel.set(xlim=(0, top), ylim=(0, top))
    for side in (panel.xaxis, panel.yaxis):
        side.set_major_formatter(PercentFormatter(1, decimals=0))
    panel.tick_params(labelsize=7.5)

"""The shortcut: how it looks in the data, and what it does to a model's representation."""

import base64
import io
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from shiftsweep.results.analysis.summary import CellSummary
from shiftsweep.results.report.plots.canvas import MAX_PANELS, Plot, first_few, panels, set_titles
from shiftsweep.results.store.attachments import Samples, ShortcutAccount
from shiftsweep.results.store.curves import Floats
from shiftsweep.wording import amount, counted

# In deviations. A unit that is the spurious feature and nothing else changes by two.
_COLOR_RANGE = 2
_SHEET_TITLES = ("Where the shortcut holds, and where it fails", "Where the second shortcut holds, and where it fails")


def open_strip(png: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(png)), formats=["PNG"])


def plot_samples(samples: Samples | None) -> Plot | None:
    if samples is None:
        return None
    strips = [open_strip(png) for _, png in samples.rows]
    side = strips[0].width / len(samples.labels[0])
    row_inches = min(1.2, 0.6 * strips[0].height / side) + 0.5
    figure = Figure(figsize=(8.6, len(strips) * row_inches), layout="constrained")
    axes = figure.subplots(len(strips), squeeze=False)[:, 0]
    set_titles(axes, [name for name, _ in samples.rows], 90, loc="left")
    for panel, strip, labels in zip(axes, strips, samples.labels, strict=True):
        panel.imshow(np.asarray(strip), interpolation="nearest")
        panel.vlines(side * np.arange(1, len(labels)) - 0.5, -0.5, strip.height - 0.5, color="white", linewidth=2)
        panel.set_xticks(side * (np.arange(len(labels)) + 0.5) - 0.5, [amount(label, 3) for label in labels])
        panel.set(yticks=[], frame_on=False, anchor="W")
        panel.tick_params(length=0)
        panel.grid(visible=False)
    caption = "The first rows of each environment, as seed 0 draws them at the first grid point."
    return Plot("Sample images", f"{caption} Under each is its label, after any noise.", figure, is_picture=True)


def plot_groups(account: ShortcutAccount | None) -> Iterator[Plot]:
    for title, shortcut in zip(_SHEET_TITLES, account.shortcuts if account else (), strict=False):
        if not (groups := shortcut.sheet):
            continue
        most, strips = max(group.shown for group in groups), [g.images and open_strip(g.images) for g in groups]
        tall = next(
            strip.height * group.shown / strip.width for group, strip in zip(groups, strips, strict=True) if strip
        )
        figure = Figure(figsize=(8.6, len(groups) / 2 * (min(1.2, 4.2 / most * tall) + 0.35)), layout="constrained")
        axes = figure.subplots(len(groups) // 2, 2, gridspec_kw={"wspace": 0.06})
        for panel, group, strip in zip(axes.flat, groups, strips, strict=True):
            if strip:
                panel.imshow(np.asarray(strip), extent=(0, group.shown, 0, tall), interpolation="nearest")
                panel.vlines(range(1, group.shown), 0, tall, color="white", linewidth=2)
            panel.set(xlim=(0, most), ylim=(0, tall), aspect="equal", anchor="W")
            panel.set_axis_off()
        sides = [f"{g.label}: {'holds' if g.holds else 'fails'} in {counted(g.rows, 'row')}" for g in groups]
        set_titles(axes.flat, sides, 44, loc="left", size=11)
        caption = (
            "The shortcut is what the images of a class share where it holds, and lack where it fails. "
            "They are training rows, from each environment in turn, of at most ten classes."
        )
        yield Plot(title, caption, figure, is_picture=True)


def plot_flips(summaries: list[CellSummary]) -> Plot | None:
    pictures = [(summary, picture) for summary in summaries if (picture := _changes(summary)) is not None]
    if not pictures:
        return None
    shown, left_out = first_few(pictures, MAX_PANELS, "models")
    figure, axes = panels(len(shown), height=2.1)
    for panel, (_, picture) in zip(axes, shown, strict=True):
        drawn = panel.imshow(picture, cmap="RdBu_r", vmin=-_COLOR_RANGE, vmax=_COLOR_RANGE, aspect="auto")
        panel.set(xlabel="unit", ylabel="image", xticks=[], yticks=[])
        panel.spines[:].set_visible(True)
    set_titles(axes, [summary.results.title for summary, _ in shown])
    figure.colorbar(drawn, ax=axes, extend="both", shrink=0.8, label="change (deviations)")
    caption = (
        "How the last layer's most varying inputs change when only the spurious feature does. No colour is no change. "
        f"Each panel is the first finished seed, at the step that {summaries[0].rule} picks."
    )
    return Plot("The representation when the shortcut flips", caption + left_out, figure)


def _changes(summary: CellSummary) -> Floats | None:
    """Of the first finished seed, by image and unit."""
    if not summary.selected_steps:
        return None
    seed, selected = next(iter(summary.selected_steps.items()))
    curves = summary.results.trials[seed].curves
    rows = {place.partition(",")[0] for split, place, _ in curves.keys if split == "flip"}
    return curves.columns("change", "flip")[selected.row].reshape(len(rows), -1) if rows else None

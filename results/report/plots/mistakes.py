"""What the chosen method of a sweep on images gets wrong in each test environment."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shiftsweep.names import short_names
from shiftsweep.results.report.plots.canvas import Plot, plot_each, set_titles
from shiftsweep.results.report.plots.shortcut import open_strip
from shiftsweep.results.store.attachments import Mistakes

_WHICH = "Each title names the trial: one seed of the method that was chosen when the sweep ended."


def plot_confusion(sheets: list[Mistakes]) -> Plot | None:
    def draw(panel: Axes, sheet: Mistakes) -> None:
        counts, names = np.array(sheet.confusion), short_names(sheet.classes, 14)
        shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            shade, size = "white" if shares[row, column] > 0.55 else "black", 8 if len(names) <= 10 else 5
            panel.text(column, row, str(count or ""), color=shade, size=size, ha="center", va="center")
        panel.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        panel.set_yticks(range(len(names)), names)
        panel.set(xlabel="predicted", ylabel="true")
        panel.grid(visible=False)

    named = [(f"{sheet.environment}: {sheet.trial}", sheet) for sheet in sheets if sheet.confusion]
    caption = f"Numbers of test images, shaded by their share of the true class. {_WHICH}"
    return plot_each("Confusion in each test environment", caption, named, draw, height=4)


def plot_mistakes(sheets: list[Mistakes]) -> Plot | None:
    if not (sheets := [sheet for sheet in sheets if sheet.captions]):
        return None
    figure, most = Figure(figsize=(10.5, 2.1 * len(sheets)), layout="constrained"), max(len(s.captions) for s in sheets)
    axes = figure.subplots(len(sheets), squeeze=False)[:, 0]
    set_titles(axes, [f"{sheet.environment}: {sheet.trial}" for sheet in sheets], 110, loc="left")
    for panel, sheet in zip(axes, sheets, strict=True):
        strip, classes = open_strip(sheet.images), [name for caption in sheet.captions for name in caption[:2]]
        short = dict(zip(classes, short_names(classes, 12), strict=True))
        panel.imshow(np.asarray(strip), extent=(0, len(sheet.captions), 0, 1))
        panel.vlines(range(1, len(sheet.captions)), 0, 1, color="white", linewidth=3)
        files = short_names([caption[3].rpartition("/")[2] for caption in sheet.captions], 18)
        texts = [
            f"is {short[true]}\nsaid {short[said]} {chance:.0%}\n{file}"
            for (true, said, chance, _), file in zip(sheet.captions, files, strict=True)
        ]
        panel.set_xticks(np.arange(len(texts)) + 0.5, texts, size=7.5)
        panel.set(xlim=(0, most), yticks=[], frame_on=False, anchor="W")
        panel.tick_params(length=0)
        panel.grid(visible=False)
    return Plot("The most confident mistakes", f"A wrong label often shows here too. {_WHICH}", figure, is_picture=True)

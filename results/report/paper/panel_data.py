"""The numbers that one panel of a figure shows, read back from its marks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.ticker import FixedLocator

from shiftsweep.results.report.plots.canvas import PANEL_ROWS

Row = dict[str, Any]


def panel_data(panel: Axes) -> pd.DataFrame:
    """`error` is half of an error bar, and `value` is what a colour stands for."""
    rows = PANEL_ROWS.get(panel) or [
        row | {"x": _named(panel.xaxis, row["x"]), "y": _named(panel.yaxis, row["y"])} for row in _marks(panel)
    ]
    frame = pd.DataFrame(rows, columns=["series", "x", "y", "error", "value"])
    return frame.assign(x_axis=panel.get_xlabel(), y_axis=panel.get_ylabel())


def _marks(panel: Axes) -> Iterator[Row]:
    in_containers = {id(part) for container in panel.containers for part in container.get_children()}
    for container in panel.containers:
        if isinstance(container, ErrorbarContainer):
            yield from _error_bars(container)
        elif isinstance(container, BarContainer):
            for bar in container:
                middle, is_upright = bar.get_center(), container.orientation == "vertical"
                yield {"x": middle[0], "y": bar.get_height()} if is_upright else {"x": bar.get_width(), "y": middle[1]}
    for line in panel.lines:
        if id(line) not in in_containers and line.get_transform() == panel.transData:
            yield from ({"series": _name(line), "x": x, "y": y} for x, y in np.asarray(line.get_xydata()))
    for dots in panel.collections:
        if isinstance(dots, PathCollection):
            spots = zip(np.asarray(dots.get_offsets()), np.asarray(dots.get_array()), strict=True)
            yield from ({"series": _name(dots), "x": x, "y": y, "value": value} for (x, y), value in spots)
    for image in panel.images:
        yield from ({"x": x, "y": y, "value": value} for (y, x), value in np.ndenumerate(np.asarray(image.get_array())))


def _error_bars(container: ErrorbarContainer) -> Iterator[Row]:
    line, _, (bars,) = container.lines
    for (x, y), ends in zip(np.asarray(line.get_xydata()), bars.get_segments(), strict=True):
        error = np.ptp(ends, axis=0).max() / 2 if len(ends) else np.nan
        yield {"series": str(container.get_label()).strip(), "x": x, "y": y, "error": error}


def _name(artist: Artist) -> str:
    label = str(artist.get_label())
    return (artist.get_gid() or "" if label.startswith("_") else label).strip()


def _named(axis: Axis, position: float) -> Any:
    """On an axis of names, each has a whole number, and its marks lie around it."""
    names = [label.get_text() for label in axis.get_ticklabels()]
    is_of_names = isinstance(axis.get_major_locator(), FixedLocator) or axis.units is not None
    if is_of_names and list(axis.get_ticklocs()) == list(range(len(names))) and -0.5 < position < len(names) - 0.5:
        return names[round(position)]
    return position

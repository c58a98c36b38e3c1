"""Figures as the JSON that Plotly draws. The page's script adds the colours of the light or the dark theme."""

import html
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shiftsweep.names import fitting_start, short_names, text_width
from shiftsweep.results.report.tables.layout import is_share, plain_title
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.curves import Key, metric_words

Trace = dict[str, Any]

# Okabe and Ito's palette, with a grey that shows on both backgrounds.
_COLORS = ("#0a84d0", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8a8a8a")
# Plotly's names, and how the legend draws each in SVG.
_DASHES = {"solid": "none", "dash": "8 4", "dot": "2 3", "dashdot": "8 3 2 3"}
_MARKERS = {
    "circle": "M-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
    "square": "M-3-3h6v6h-6z",
    "diamond": "M0-4L4 0L0 4L-4 0z",
    "cross": "M0-5V5M-5 0H5",
    "x": "M-4-4L4 4M-4 4L4-4",
}
SYMBOLS = list(_MARKERS)
_MAX_POINTS = 500
GREY = _COLORS[-1]


class LegendEntry(NamedTuple):
    """Plotly's own legend takes no keys, and cannot wrap a long name."""

    uid: str
    name: str
    color: str
    dashes: str
    marker: str
    is_filled: bool


@dataclass(frozen=True)
class Figure:
    """One with the same `key` takes the place of this one, and keeps its zoom."""

    key: str
    title: str
    caption: str
    json: str
    legend: list[LegendEntry]


def make_figure(
    key: object,
    title: str,
    traces: list[Trace],
    x: dict[str, Any],
    y: dict[str, Any],
    caption: str = "",
    has_legend: bool = True,
    **layout: Any,
) -> Figure:
    """The traces' names are plain text."""
    names = [trace.get("name", "") for trace in traces]
    data = [
        trace | {"name": label(short), "uid": content_id([name, names[:at].count(name)])}
        for at, (trace, name, short) in enumerate(zip(traces, names, short_names(names, 36), strict=True))
    ]
    legend = [_entry(name, trace) for name, trace in zip(names, data, strict=True) if has_legend and trace["x"]]
    document = {"data": data, "layout": {"xaxis": x, "yaxis": y, **layout}}
    return Figure(content_id(key), title, caption.strip(), json.dumps(document, allow_nan=False), legend)


def _entry(name: str, trace: Trace) -> LegendEntry:
    stroke, marker = trace.get("line", {}), trace.get("marker", {})
    shape, _, is_open = marker.get("symbol", "").partition("-")
    dashes = _DASHES[stroke.get("dash", "solid")] if "lines" in trace["mode"] else ""
    return LegendEntry(trace["uid"], name, (marker | stroke)["color"], dashes, _MARKERS.get(shape, ""), not is_open)


def left_out(count: int, most: int, noun: str) -> str:
    """A sentence for the caption, if not all are drawn."""
    return f" Only the first {most} of {count:,} {noun} are drawn." if count > most else ""


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": label(title, 44), "standoff": 8}, **options}


def label(text: object, width: int = 70) -> str:
    """Plotly reads a few tags and entities in every text, and `%{` in some."""
    return html.escape(short_names([str(text)], width)[0], quote=False).replace("%{", "&#37;{")


def row_axis(names: Sequence[str], row_height: int = 36) -> dict[str, Any]:
    """The layout for a row to each name, at 0, 1 and so on. Beside each other, long names would not fit."""

    def in_two_lines(name: str) -> str:
        first = fitting_start(name, 22)
        if first != name and text_width(name.removeprefix(words := first.rpartition(" ")[0])) <= 23:
            first = words
        return "<br>".join(map(label, filter(None, [first, name.removeprefix(first).strip()])))

    ticks = {"tickvals": list(range(len(names))), "ticktext": list(map(in_two_lines, short_names(names, 42)))}
    return {"y": ticks | {"range": [len(names) - 0.5, -0.5], "zeroline": False}, "height": 60 + row_height * len(names)}


def unit_of_curve(key: Key) -> tuple[int, str]:
    """Its factor and its title, as in the tables. What a method logs is shown as it is."""
    if key[0] == "log" or not is_share(key[2]):
        return 1, metric_words(key[2])
    return 100, plain_title(key[2])


def numbers(values: Iterable[float | None], scale: float = 1) -> list[float | None]:
    """JSON has no NaN."""
    return [None if v is None or not math.isfinite(scale * v) else float(f"{scale * v:.6g}") for v in values]


def color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


def line(
    name: str, x: Sequence[float], y: Iterable[float], index: int, scale: float = 1, dash: int | None = None
) -> Trace:
    values, shown = numbers(y, scale), thinned(len(x), _MAX_POINTS)
    return {
        "name": name,
        "x": [x[row] for row in shown],
        "y": [values[row] for row in shown],
        "mode": "lines" if sum(value is not None for value in values) > 5 else "lines+markers",
        "line": {"color": color(index), "width": 1.8, "dash": [*_DASHES][(index // 7 if dash is None else dash) % 4]},
    }


def thinned(count: int, most: int) -> list[int]:
    """Evenly spread positions, with the first and the last."""
    return list(range(count)) if count <= most else np.linspace(0, count - 1, most).round().astype(int).tolist()


def scale_for(traces: list[Trace]) -> dict[str, Any]:
    """A logarithmic axis for values that span decades."""
    values = [value for trace in traces for value in trace["y"] if value is not None]
    if not (values and 0 < 100 * min(values) < max(values)):
        return {"type": "linear"}
    decades = math.log10(max(values)) - math.log10(min(values))
    digits = "none" if min(values) >= 1e-6 and max(values) < 1e9 else "power"
    return {"type": "log", "exponentformat": digits, "dtick": math.ceil(decades / 8)}

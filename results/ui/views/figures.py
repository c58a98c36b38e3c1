"""Figures as the JSON that Plotly draws. The page's script adds the colours of the light or the dark theme."""

import html
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftsweep.names import shorten
from shiftsweep.results.store.config import content_id

Trace = dict[str, Any]

# Okabe and Ito's palette, with a grey that shows on both backgrounds.
_COLORS = ("#0a84d0", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8a8a8a")
_DASHES = ("solid", "dash", "dot", "dashdot")
_MAX_POINTS = 500
GREY = _COLORS[-1]


@dataclass(frozen=True)
class Figure:
    """One with the same `key` takes the place of this one, and keeps its zoom."""

    key: str
    title: str
    caption: str
    json: str


def make_figure(
    subject: object,
    title: str,
    traces: list[Trace],
    x: dict[str, Any],
    y: dict[str, Any],
    caption: str = "",
    **layout: Any,
) -> Figure:
    document = {"data": traces, "layout": {"xaxis": x, "yaxis": y, **layout}}
    return Figure(content_id([subject, title]), title, caption, json.dumps(document, allow_nan=False))


def left_out(count: int, most: int, noun: str) -> str:
    """A sentence for the caption, if not all are drawn."""
    return f" Only the first {most} of {count:,} {noun} are drawn." if count > most else ""


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": label(title)}, **options}


def label(text: object, width: int = 70) -> str:
    """Plotly reads a few tags and entities in every text, and `%{` in some."""
    return html.escape(shorten(str(text), width), quote=False).replace("%{", "&#37;{")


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
        "name": label(name),
        "uid": content_id(name),
        "x": [x[row] for row in shown],
        "y": [values[row] for row in shown],
        "mode": "lines" if sum(value is not None for value in values) > 5 else "lines+markers",
        "line": {"color": color(index), "width": 1.8, "dash": _DASHES[(index // 7 if dash is None else dash) % 4]},
    }


def thinned(count: int, most: int) -> list[int]:
    """Evenly spread positions, with the first and the last."""
    return list(range(count)) if count <= most else np.linspace(0, count - 1, most).round().astype(int).tolist()


def scale_for(traces: list[Trace]) -> dict[str, Any]:
    """A logarithmic axis for values that span decades."""
    values = [value for trace in traces for value in trace["y"] if value is not None]
    if not (values and 0 < 100 * min(values) < max(values)):
        return {"type": "linear"}
    return {"type": "log", "exponentformat": "e", "dtick": math.ceil(math.log10(max(values) / min(values)) / 8)}

"""What all figures share: panels, colours and legends."""

import math
import textwrap
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from shiftsweep.extras import describe_missing, has_extra
from shiftsweep.names import encodable, short_names, text_width
from shiftsweep.results.analysis.cells import CellResults, describe_point

# More would be unreadable, and would make a large run's report slow. The tables have everything.
MAX_PANELS = 12
MAX_SERIES = 20

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
BLUE, ORANGE, GREEN = _COLORS[:3]
RED = "#B00020"
# In inches, of an average letter of a label.
LETTER_WIDTH = 0.08
_MARKERS = "osD^vP<X>*"

Item = TypeVar("Item")
# The rows behind a panel whose marks do not sit at their values.
PANEL_ROWS: WeakKeyDictionary[Axes, list[dict[str, Any]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Plot:
    """One that `is_picture` shows images side by side, and has no numbers. Its `note` is drawn above it.

    One that `is_by_rule` has a panel for each selection rule.
    """

    title: str
    caption: str
    figure: Figure
    is_picture: bool = False
    is_by_rule: bool = False
    note: str = ""

    def marked_optimistic(self) -> "Plot":
        """In the figure itself, which is often copied without its caption."""
        note = "OPTIMISTIC: selected by test scores"
        self.figure.suptitle(note, color=RED, fontsize=8)
        return replace(self, note=note)


def plot_style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(
        {
            "font.family": ["DejaVu Sans", _east_asian_font()] if has_extra("cjk") else ["DejaVu Sans"],
            "font.size": 9,
            "axes.titlesize": 9.5,
            # Finding a title's place would measure every label.
            "axes.titley": 1.0,
            "axes.formatter.limits": (-8, 15),
            "axes.formatter.useoffset": False,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.grid": True,
            "axes.axisbelow": True,
            "grid.alpha": 0.25,
            "legend.frameon": False,
            # A dollar sign in a user's label is not the start of a formula.
            "text.parse_math": False,
            "text.usetex": False,
        }
    )


@cache
def _east_asian_font() -> str:
    import noto_cjk_sans_otc

    path = str(noto_cjk_sans_otc.FONT_PATH)
    font_manager.fontManager.addfont(path)
    return font_manager.FontProperties(fname=path).get_name()


def with_font_advice(plot: Plot) -> Plot:
    """Without their font, Chinese, Japanese and Korean letters are drawn as boxes."""
    if has_extra("cjk"):
        return plot
    letters = {letter for text in plot.figure.findobj(Text) for letter in text.get_text()}
    if not any(unicodedata.east_asian_width(letter) == "W" and letter.isalpha() for letter in letters):
        return plot
    return replace(plot, caption=f"{plot.caption} {describe_missing('cjk', 'East Asian text')}.")


@contextmanager
def without_glyph_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def panels(count: int, columns: int = 3, height: float = 2.9, **shared: Any) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    width = min(11, max(6.4, 4.4 * columns))
    figure = Figure(figsize=(width, height * rows + 0.5), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def plot_each(
    title: str,
    caption: str,
    named: Sequence[tuple[str, Item]],
    draw: Callable[[Axes, Item], None],
    noun: str = "panels",
    **layout: Any,
) -> Plot | None:
    """A panel for each named item, under one legend. `layout` goes to `panels`."""
    if not named:
        return None
    shown, left_out = first_few(named, MAX_PANELS, noun)
    layout.setdefault("columns", 2 if len(shown) == 4 else 3)
    figure, axes = panels(len(shown), **layout)
    for panel, (_, item) in zip(axes, shown, strict=True):
        draw(panel, item)
    set_titles(axes, [name for name, _ in shown])
    add_legend(figure, axes)
    return Plot(title, caption + left_out, figure)


def series_style(index: int) -> dict[str, Any]:
    return {"color": _COLORS[index % len(_COLORS)], "marker": _MARKERS[index % len(_MARKERS)]}


def method_styles(cells: list[CellResults]) -> dict[str, dict[str, Any]]:
    """By label, so that a method looks the same in every panel."""
    labels = dict.fromkeys(results.cell.label for results in cells)
    return {label: series_style(index) | {"label": legend_label(label)} for index, label in enumerate(labels)}


def by_grid_point(
    cells: Iterable[CellResults], seeds_of: Callable[[CellResults], int] | None = None
) -> list[tuple[str, list[CellResults]]]:
    """The methods at each point, under a title for their panel. With `seeds_of`, the title counts their seeds."""
    groups = defaultdict(list)
    for results in cells:
        groups[", ".join(describe_point(results.cell.point))].append(results)
    return [
        (", ".join(filter(None, [point, seeds_of and count_seeds(map(seeds_of, group))])), group)
        for point, group in groups.items()
    ]


def legend_entries(axes: Iterable[Axes]) -> dict[str, Any]:
    """The handle of each label."""
    entries: dict[str, Any] = {}
    for panel in axes:
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True):
            entries.setdefault(encodable(label.strip()), handle)
    return entries


def add_legend(figure: Figure, axes: Iterable[Axes]) -> None:
    if entries := legend_entries(axes):
        labels = short_names(entries, 60)
        fitting = int(figure.get_figwidth() * 13 / (max(map(text_width, labels)) + 7))
        figure.legend(entries.values(), labels, loc="outside lower center", ncols=max(1, min(len(labels), fitting)))


def legend_label(text: str) -> str:
    """matplotlib hides a label that starts with an underscore."""
    return f" {text}"


def set_titles(axes: Iterable[Axes], names: Sequence[str], width: int = 40, **style: Any) -> None:
    """In lines of that `text_width`. A page shows the whole name, which becomes the panel's label."""
    for panel, name, short in zip(axes, names, short_names(names, 2 * width), strict=True):
        letters = width * len(short) // text_width(short) if short else width
        panel.set_title(textwrap.fill(short, letters), **style)
        panel.set_label(encodable(name))


def tick_labels(axis: Axis) -> list[str]:
    return axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))


def thin_out_numbers(panel: Axes, inches: float) -> None:
    """matplotlib spaces the numbers under a panel as if none had more than four digits."""
    locator = panel.xaxis.get_major_locator()
    if isinstance(locator, MaxNLocator) and (digits := max(map(len, tick_labels(panel.xaxis)), default=0)) > 3:
        locator.set_params(nbins=max(1, min(6, int(inches / LETTER_WIDTH / (digits + 3)))))


def colour_bars(panel: Axes) -> list[Axes]:
    return [item.colorbar.ax for item in (*panel.images, *panel.collections) if item.colorbar]


def first_few(items: Sequence[Item], limit: int, noun: str) -> tuple[Sequence[Item], str]:
    """The items that fit, and a sentence for the caption if some did not."""
    return items[:limit], f" Only the first {limit} of {len(items)} {noun} are drawn." if len(items) > limit else ""


def count_seeds(counts: Iterable[int], unit: str = "seed") -> str:
    found = sorted({count for count in counts if count}) or [0]
    span = str(found[0]) if len(found) == 1 else f"{found[0]} to {found[-1]}"
    return f"1 {unit}" if span == "1" else f"{span} {unit}s"

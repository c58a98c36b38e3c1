"""The report's plots as files for a paper: each panel by itself, at the width of a column, with its data."""

import io
import re
from collections.abc import Iterator
from os import PathLike
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.text import Text

from shiftsweep.errors import InputError, SweepError
from shiftsweep.results.report.paper.panel_data import panel_data
from shiftsweep.results.report.plots.canvas import (
    Plot,
    add_legend,
    colour_bars,
    plot_style,
    thin_out_numbers,
    without_glyph_warnings,
)
from shiftsweep.results.report.run import Run
from shiftsweep.results.report.tables.text_formats import to_csv
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import locate

# In inches, as in the two-column templates of ICML and CVPR.
COLUMN_WIDTH, PAGE_WIDTH = 3.25, 6.75
_FONT_SIZE = 8
# Publishers refuse Type 3 fonts. The rest makes the same run give the same bytes.
_VECTOR_STYLE: Any = {"pdf.fonttype": 42, "svg.hashsalt": "shiftsweep", "font.size": _FONT_SIZE}
_METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def write_figures(run: Run, folder: str | PathLike[str], rule: str | None) -> None:
    """Under `rule`, or else under the run's own."""
    chosen = run.require_rule(rule)
    try:
        for name, content in _files(run.plots([chosen])):
            write_atomically(locate(folder).absolute() / name, content)
    except (SweepError, ValueError) as error:
        raise InputError(f"--figures {folder}: {error}") from error


def _files(plots: list[Plot]) -> Iterator[tuple[str, bytes | str]]:
    stems: set[str] = set()
    captions = []
    with plot_style(), matplotlib.rc_context(_VECTOR_STYLE), without_glyph_warnings():
        for plot in plots:
            own = []
            for panel in _in_turn(plot):
                stem = _new_stem(plot.title, (panel.get_title() or panel.get_xlabel()) if panel else "", stems)
                own.append(stem)
                for kind, metadata in _METADATA.items():
                    plot.figure.savefig(buffer := io.BytesIO(), format=kind, dpi=300, metadata=metadata)
                    yield f"{stem}.{kind}", buffer.getvalue()
                if panel:
                    yield f"{stem}.csv", to_csv(panel_data(panel).assign(note=plot.note))
            captions.append("\n".join([*own, " ".join(filter(None, [f"{plot.title}.", plot.caption, plot.note]))]))
    yield "captions.txt", "\n\n".join(captions) + "\n"


def _in_turn(plot: Plot) -> Iterator[Axes | None]:
    """The figure is laid out anew for each panel that it yields. A picture stays whole."""
    figure, (width, height) = plot.figure, plot.figure.get_size_inches()
    for text in figure.findobj(Text):
        text.set_fontsize(min(float(text.get_fontsize()), _FONT_SIZE) * (PAGE_WIDTH / width if plot.is_picture else 1))
    if plot.is_picture:
        figure.set_size_inches(PAGE_WIDTH, height * PAGE_WIDTH / width)
        yield None
        return
    panels = {panel: spec for panel in figure.axes if (spec := panel.get_subplotspec())}
    rows = next(iter(panels.values())).get_gridspec().nrows
    figure.set_size_inches(COLUMN_WIDTH, max(2.5, 0.8 * height / rows) + (0.2 if plot.note else 0))
    figure.set_layout_engine("compressed")
    whole = GridSpec(1, 1, figure=figure)[0]
    for panel in panels:
        panel.set_subplotspec(whole)
    for panel in panels:
        _show_alone(figure, panel)
        yield panel


def _show_alone(figure: Figure, panel: Axes) -> None:
    for other in figure.axes:
        other.set_visible(other is panel or other in colour_bars(panel))
        other.set_in_layout(other.get_visible())
    panel.tick_params(labelleft=True, labelsize=_FONT_SIZE - 1)
    thin_out_numbers(panel, 0.7 * COLUMN_WIDTH)
    for legend in list(figure.legends):
        legend.remove()
    add_legend(figure, [panel])


def _new_stem(title: str, panel_title: str, taken: set[str]) -> str:
    """Without the count of seeds, so that a paper's file keeps its name when seeds are added."""
    panel_title = re.sub(r"(, )?(up to )?\d+( to \d+)? (seed|repeat)s?", "", panel_title.replace("\n", " "))
    stem = re.sub(r"[^a-z0-9]+", "-", f"{title} {panel_title}".lower()).strip("-")[:120]
    stem = f"{stem}-{len(taken)}" if stem in taken else stem
    taken.add(stem)
    return stem

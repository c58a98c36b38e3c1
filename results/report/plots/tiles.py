"""A plot as a page shows it: an image for each panel, so that they can wrap, with titles and a legend in text."""

import base64
import io
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgba
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D
from PIL import Image

from shiftsweep.names import text_width
from shiftsweep.results.report.plots.canvas import (
    LETTER_WIDTH,
    RED,
    Plot,
    colour_bars,
    legend_entries,
    plot_style,
    thin_out_numbers,
    tick_labels,
    without_glyph_warnings,
)

_PIXELS_PER_INCH, _DOTS_PER_PIXEL = 100, 1.6
# In inches. With its labels, a panel then fits a phone.
_PANEL_WIDTH = 3.1
# More than any labels need. What stays empty is cut off, which is quicker than measuring them.
_LEFT, _BOTTOM, _RIGHT, _TOP = 3.0, 2.0, 1.5, 0.7
# A plot of one panel has room to be larger.
_ALONE = 1.4
# A picture keeps its colours in dark mode, so its labels must show on both backgrounds.
_ON_ANY_BACKGROUND = "#808080"
_DASHES = {"-": "none", "--": "5 3", ":": "1 3", "-.": "6 2 1 2"}


@dataclass(frozen=True)
class Tile:
    """`png` is in base64, and the size is in the page's pixels."""

    title: str
    png: str
    width: int
    height: int
    is_warning: bool


@dataclass(frozen=True)
class Key:
    """An entry of a legend. `dashes` and the corners of the `marker` are as SVG takes them, or empty."""

    label: str
    color: str
    dashes: str
    marker: str
    fill: str
    edge: str


@dataclass(frozen=True)
class TiledPlot:
    title: str
    caption: str
    is_picture: bool
    tiles: list[Tile]
    legend: list[Key]


def tile_plot(plot: Plot, enlarge: bool = False) -> TiledPlot:
    """It takes the plot's figure apart. With `enlarge`, the first panel is to stand alone."""
    figure, (width, height) = plot.figure, plot.figure.get_size_inches()
    panels = {panel: spec for panel in figure.axes if (spec := panel.get_subplotspec())}
    rows, columns = next(iter(panels.values())).get_gridspec().get_geometry()
    legend = [_key(label, handle) for label, handle in legend_entries(panels).items()] if figure.legends else []
    size = (width / columns, height / rows) if plot.is_picture else (_PANEL_WIDTH, (height - 0.5) / rows - 0.65)
    figure.set_layout_engine("none")
    figure.set_size_inches(_LEFT + size[0] + _RIGHT, _BOTTOM + size[1] + _TOP)
    figure.legends.clear()
    figure.patch.set_visible(False)
    tiles: list[Tile] = []
    with plot_style(), without_glyph_warnings():
        for panel in panels:
            zoom = _ALONE if not plot.is_picture and (len(panels) == 1 or (enlarge and not tiles)) else 1
            figure.set_dpi(_PIXELS_PER_INCH * _DOTS_PER_PIXEL * zoom)
            _place_alone(figure, panel, size[0], size[1], plot.is_picture)
            tiles.append(_tile(panel, snapshot(figure)))
    return TiledPlot(plot.title, plot.caption, plot.is_picture, tiles, legend)


def _place_alone(figure: Figure, panel: Axes, width: float, height: float, is_picture: bool) -> None:
    bars, (across, up) = colour_bars(panel), figure.get_size_inches()
    for other in figure.axes:
        other.set_visible(other is panel or other in bars)
    panel.patch.set_visible(False)
    panel.title.set_visible(panel.title.get_color() == RED)
    if is_picture:
        panel.set_title("", loc="left")
        panel.tick_params(labelcolor=_ON_ANY_BACKGROUND)
    else:
        panel.tick_params(labelleft=True)
        letters = max(map(text_width, tick_labels(panel.yaxis)), default=0)
        width -= max(0, letters - 8) * LETTER_WIDTH / 2 + 0.4 * len(bars)
    thin_out_numbers(panel, width)
    panel.set_position((_LEFT / across, _BOTTOM / up, width / across, height / up))
    panel.apply_aspect()
    box = panel.get_position()
    for bar in bars:
        bar.set_position((box.x1 + 0.1 / across, box.y0, 0.2 / across, box.height))
        bar.set_anchor("W")
    for note in figure.texts:
        note.set(position=((box.x0 + box.x1) / 2, box.y1 + (0.4 if panel.title.get_visible() else 0.2) / up))


def snapshot(figure: Figure) -> Image.Image:
    canvas: Any = figure.canvas if isinstance(figure.canvas, FigureCanvasAgg) else FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba(), "raw", "RGBA", 0, 1)
    return image.crop(image.getbbox())


def _tile(panel: Axes, image: Image.Image) -> Tile:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    width, height = (round(dots / _DOTS_PER_PIXEL) for dots in image.size)
    png = base64.b64encode(buffer.getvalue()).decode()
    return Tile(str(panel.get_label()), png, width, height, panel.title.get_visible())


def _key(label: str, handle: Line2D | ErrorbarContainer) -> Key:
    def paint(color: Any) -> str:
        return to_hex(color, keep_alpha=True) if to_rgba(color)[3] else "none"

    line = handle.lines[0] if isinstance(handle, ErrorbarContainer) else handle
    style = MarkerStyle(line.get_marker())
    # Curves are flattened to a pixel's precision, so it is enlarged for that.
    outline = style.get_path().transformed(style.get_transform() + Affine2D().scale(90, -90))
    shapes: Any = outline.to_polygons(closed_only=False)
    marker = "".join("M" + " ".join(f"{x / 10:.1f},{y / 10:.1f}" for x, y in shape) for shape in shapes)
    colors = map(paint, (line.get_markerfacecolor(), line.get_markeredgecolor()))
    return Key(label, paint(line.get_color()), _DASHES.get(str(line.get_linestyle()), ""), marker, *colors)

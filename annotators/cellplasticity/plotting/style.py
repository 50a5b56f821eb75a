"""Create styled figures, legends and colour bars. The style is set per figure, never in global settings."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, override

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.text import Text

from cellplasticity.contract.colours import DIVERGING_STOPS, TEXT_COLOUR
from cellplasticity.plotting.render import render_figure

SMALL_FONT_SIZE, NORMAL_FONT_SIZE = 8, 9
DIVERGING = LinearSegmentedColormap.from_list("bias", DIVERGING_STOPS)
# The `gid` of a figure that has a message in place of data.
MESSAGE_FIGURE_ID = "message"
_MAX_LEGEND_ENTRIES = 60
_TARGET_ASPECT_RATIO = 2
# The prefix with which matplotlib's tick formatters write powers of ten.
_MATHDEFAULT_PREFIX = "$\\mathdefault{"


class LiteralTextLayout(ConstrainedLayoutEngine):
    """Constrained layout, which first sets all text to be measured and drawn literally, including dollar signs."""

    @override
    def execute(self, fig: Figure) -> Any:
        for axes in fig.axes:
            # matplotlib creates tick labels lazily, on first access.
            axes.get_xticklabels(which="both")
            axes.get_yticklabels(which="both")
        for text in fig.findobj(Text):
            text.set_usetex(False)
            if not text.get_text().startswith(_MATHDEFAULT_PREFIX) and "$" in text.get_text():
                text.set_parse_math(False)
        return super().execute(fig)


class StyledFigure(Figure):
    """A figure that notebooks display without pyplot."""

    def _repr_png_(self) -> bytes:
        return render_figure(self, "png", dpi=110)


class StyledAxes(Axes):
    """Axes without top and right spines, with small fonts, and with titles wrapped to the axes' width."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.grid(False)
        self.spines[["top", "right"]].set_visible(False)
        self.spines[["left", "bottom"]].set(linewidth=0.7, edgecolor=TEXT_COLOUR)
        self.tick_params(labelsize=SMALL_FONT_SIZE, length=3, width=0.7, color=TEXT_COLOUR)
        self.xaxis.label.set_fontsize(NORMAL_FONT_SIZE)
        self.yaxis.label.set_fontsize(NORMAL_FONT_SIZE)
        # These lie within the axes and their tick labels, and are slow to measure.
        for artist in (self.patch, *self.spines.values()):
            artist.set_in_layout(False)

    @override
    def set_title(self, label: str, *args: Any, **kwargs: Any) -> Text:
        width_inches = self.bbox.width / self.figure.dpi
        # Without `y`, each layout pass measures the tick labels again to position the title.
        options = {"fontsize": NORMAL_FONT_SIZE + 1, "y": 1.0, **kwargs}
        return super().set_title(wrap_text(label, max(24, int(14 * width_inches))), *args, **options)

    @override
    def legend(self, *args: Any, **kwargs: Any) -> Any:
        return super().legend(
            *args, **{"frameon": False, "fontsize": SMALL_FONT_SIZE, "title_fontsize": SMALL_FONT_SIZE, **kwargs}
        )


def create_panels(
    n_panels: int,
    *,
    columns: int | None = None,
    group_size: int = 1,
    size: tuple[float, float] = (3.4, 3.0),
    title: str = "",
    share_axes: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Create a figure of `n_panels` panels in row-major order, each of `size` inches.

    If `columns` is None, the figure is about twice as wide as it is high, and each run of `group_size` panels stays in
    one row.
    """
    if columns is None:
        rows = max(1, round(math.sqrt(n_panels * size[0] / size[1] / _TARGET_ASPECT_RATIO)))
        columns = group_size * math.ceil(n_panels / group_size / rows)
    columns = max(1, min(columns, n_panels))
    rows = math.ceil(n_panels / columns)
    width = size[0] * columns
    figure = StyledFigure(figsize=(width, size[1] * rows + (0.3 if title else 0)), layout=LiteralTextLayout())
    FigureCanvasAgg(figure)
    panels: list[Axes] = []
    for position in range(1, n_panels + 1):
        shared_axes = panels[0] if share_axes and panels else None
        panels.append(
            figure.add_subplot(rows, columns, position, axes_class=StyledAxes, sharex=shared_axes, sharey=shared_axes)
        )
    if title:
        figure.suptitle(wrap_text(title, int(11 * width)), fontsize=NORMAL_FONT_SIZE + 2)
    return figure, panels


def create_figure(width: float = 5.0, height: float = 4.0, *, title: str = "") -> tuple[Figure, Axes]:
    """Create a single-panel figure. `width` and `height` are in inches."""
    figure, (axes,) = create_panels(1, size=(width, height))
    axes.set_title(title)
    return figure, axes


def create_message_figure(message: str) -> Figure:
    """Create a figure that shows only `message`, for when there are no data to plot."""
    figure, axes = create_figure(5.0, 1.2)
    axes.set_axis_off()
    figure.set_gid(MESSAGE_FIGURE_ID)
    axes.text(0.5, 0.5, wrap_text(message, 64), ha="center", va="center", fontsize=NORMAL_FONT_SIZE)
    return figure


def add_caption(figure: Figure, text: str) -> None:
    """Add `text` in a small font below all panels."""
    if text.strip():
        figure.supxlabel(wrap_text(text.strip(), int(15 * figure.get_figwidth())), fontsize=SMALL_FONT_SIZE)


def add_legend(
    axes: Axes, colours: Mapping[str, str], *, title: str = "", marker: str = "o", extra_handles: Sequence[Line2D] = ()
) -> None:
    """Add a legend to the right of the figure of `axes`, and widen the figure so that the panels keep their size."""
    figure = axes.get_figure(root=True)
    names = list(colours)[:_MAX_LEGEND_ENTRIES]
    if figure is None or not names:
        return
    handles = [Line2D([], [], linestyle="", marker=marker, markersize=6, color=colours[name]) for name in names]
    labels = [truncate_label(name) for name in names]
    if len(colours) > len(names):
        handles.append(Line2D([], [], linestyle=""))
        labels.append(f"and {len(colours) - len(names)} more")
    handles += extra_handles
    labels += [truncate_label(line.get_label()) for line in extra_handles]
    columns = math.ceil(len(labels) / max(4, int((figure.get_figheight() - 0.5) / 0.17)))
    figure.set_figwidth(figure.get_figwidth() + columns * (0.45 + estimate_text_width([*labels, title])))
    figure.legend(
        handles,
        labels,
        loc="outside right center",
        ncols=columns,
        title=truncate_label(title) or None,
        alignment="left",
        frameon=False,
        fontsize=SMALL_FONT_SIZE,
        title_fontsize=NORMAL_FONT_SIZE,
        handletextpad=0.2,
        labelspacing=0.4,
        columnspacing=0.8,
    )


def add_colour_bar(axes: Axes | list[Axes], mappable: ScalarMappable, label: str = "") -> Colorbar:
    """Add a colour bar next to one panel, or a shared one next to a list of panels."""
    panels = axes if isinstance(axes, list) else [axes]
    figure = panels[0].figure
    height_pixels = max(panel.bbox.y1 for panel in panels) - min(panel.bbox.y0 for panel in panels)
    colour_bar = figure.colorbar(
        mappable, ax=axes, shrink=min(0.8, 1.9 * figure.dpi / height_pixels), aspect=16, pad=0.02
    )
    colour_bar.set_label(wrap_text(label, 36), fontsize=NORMAL_FONT_SIZE)
    colour_bar.ax.tick_params(labelsize=SMALL_FONT_SIZE, length=2, width=0.6)
    colour_bar.ax.spines[:].set_visible(False)
    return colour_bar


def truncate_label(name: object, max_length: int = 40) -> str:
    """Return `name` on one line of at most `max_length` characters.

    The middle is elided, because related names tend to differ at either end.
    """
    text = " ".join(str(name).split())
    tail_length = (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[: max_length - 1 - tail_length]}…{text[-tail_length:]}"


def wrap_text(text: str, width: int) -> str:
    return "\n".join(textwrap.fill(line, width) for line in str(text).splitlines())


def estimate_text_width(labels: list[str]) -> float:
    """Estimate the width in inches of the longest label, at `SMALL_FONT_SIZE`."""
    return 0.066 * max(map(len, labels), default=0)


def ensure_panel_size(axes: Axes, width: float, height: float) -> None:
    """Enlarge the figure until the panel of `axes`, including its labels, is at least `width` × `height` inches."""
    figure, subplot_spec = axes.get_figure(root=True), axes.get_subplotspec()
    if figure is not None and subplot_spec is not None:
        rows, columns = subplot_spec.get_gridspec().get_geometry()
        figure.set_size_inches(max(figure.get_figwidth(), width * columns), max(figure.get_figheight(), height * rows))

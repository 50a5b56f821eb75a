"""Heatmaps with row and column labels."""

import math

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap

from cellplasticity.contract.colours import MISSING_COLOUR
from cellplasticity.plotting.style import (
    SMALL_FONT_SIZE,
    add_colour_bar,
    ensure_panel_size,
    estimate_text_width,
    truncate_label,
)

_MAX_TICK_LABELS = 80
_MAX_ANNOTATED_SIZE = 20


def draw_heatmap(
    axes: Axes,
    table: pd.DataFrame,
    *,
    label: str = "",
    limits: tuple[float, float] | None = None,
    centre: float | None = None,
    cmap: str | Colormap | None = None,
    value_format: str | None = None,
    show_colour_bar: bool = True,
) -> QuadMesh:
    """Draw `table` with its first row at the top and missing values in grey. The figure is enlarged to fit the labels.

    `value_format`, such as ".2f", annotates the non-zero values of a small table. `centre` selects a diverging scale
    around that value.
    """
    values = np.ma.masked_invalid(table.to_numpy(dtype=float))
    if limits is None and centre is not None:
        half_range = float(np.abs(np.ma.filled(values - centre, 0)).max(initial=0)) or 1.0
        limits = (centre - half_range, centre + half_range)
    low, high = limits or (None, None)
    colormap = colormaps.get_cmap(cmap or ("Blues" if centre is None else "RdBu_r")).with_extremes(bad=MISSING_COLOUR)
    mesh = axes.pcolormesh(values, cmap=colormap, vmin=low, vmax=high, rasterized=values.size > 900)
    axes.set_ylim(len(table), 0)

    row_ticks, row_labels = _compute_ticks(table.index, 48)
    column_ticks, column_labels = _compute_ticks(table.columns, 32)
    axes.set_yticks(row_ticks, row_labels)
    axes.set_xticks(column_ticks, column_labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)

    is_annotated = value_format is not None and max(values.shape) <= _MAX_ANNOTATED_SIZE
    if is_annotated:
        for (row, column), value in np.ma.ndenumerate(values):
            text = format(value, value_format or "")
            if text.strip("-+0.%"):
                is_dark = np.dot(colormap(mesh.norm(value))[:3], [0.3, 0.59, 0.11]) < 0.5
                x, y, colour = column + 0.5, row + 0.5, "white" if is_dark else "black"
                axes.text(x, y, text, ha="center", va="center", fontsize=SMALL_FONT_SIZE - 1, color=colour)
    cell_width, cell_height = (0.32, 0.24) if is_annotated else (0.19, 0.15)
    ensure_panel_size(
        axes,
        estimate_text_width(row_labels) + max(1.2, cell_width * len(column_labels)) + 1.2,
        0.72 * estimate_text_width(column_labels) + cell_height * len(row_labels) + 1.0,
    )
    if show_colour_bar:
        add_colour_bar(axes, mesh, label)
    return mesh


def _compute_ticks(names: pd.Index, max_length: int) -> tuple[np.ndarray, list[str]]:
    step = max(1, math.ceil(len(names) / _MAX_TICK_LABELS))
    return np.arange(0, len(names), step) + 0.5, [truncate_label(name, max_length) for name in names[::step]]

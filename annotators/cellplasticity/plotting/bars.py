"""Bar charts. Bars are horizontal, so that long labels need no rotation, and the first row is at the top."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from cellplasticity.contract.colours import TEXT_COLOUR, assign_category_colours
from cellplasticity.plotting.style import (
    SMALL_FONT_SIZE,
    add_legend,
    ensure_panel_size,
    estimate_text_width,
    truncate_label,
)

# Light enough that error bars are visible on it.
_DEFAULT_COLOUR = "#56b4e9"


def draw_bars(
    axes: Axes,
    names: Any,
    values: ArrayLike,
    *,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    groups: Any = None,
    notes: Sequence[str] | None = None,
    label: str = "",
    colours: Mapping[str, str] | None = None,
    bar_colours: Sequence[str] | None = None,
    show_legend: bool = True,
) -> np.ndarray:
    """Draw one bar per entry, with an interval from `low` to `high`. Return each bar's y position.

    With `groups`, such as conditions, bars of the same name are adjacent and coloured by group. `bar_colours` overrides
    the colour of each bar. `notes` are written in the right margin. The figure is enlarged to fit, so the caller must
    limit the number of rows.
    """
    lengths = np.asarray(values, dtype=float)
    group_codes, group_names = pd.factorize(pd.Index([""] * len(lengths) if groups is None else groups).astype(str))
    row_codes, row_names = pd.factorize(pd.Index(names).astype(str))
    if groups is None:
        row_codes, row_names = np.arange(len(lengths)), pd.Index(names)
    colours = colours or ({"": _DEFAULT_COLOUR} if groups is None else assign_category_colours(group_names))
    thickness = 0.78 / max(len(group_names), 1)
    positions = row_codes + (group_codes - (len(group_names) - 1) / 2) * thickness

    bar_colours = bar_colours or [colours[group_names[code]] for code in group_codes]
    axes.barh(positions, lengths, height=0.92 * thickness, color=bar_colours)
    if low is not None and high is not None:
        axes.hlines(
            positions, np.asarray(low, dtype=float), np.asarray(high, dtype=float), color=TEXT_COLOUR, linewidth=1
        )
    margin_notes = [] if notes is None else list(notes)
    for position, note in zip(positions, margin_notes, strict=False):
        axes.text(1.02, position, note, transform=axes.get_yaxis_transform(), va="center", fontsize=SMALL_FONT_SIZE)
    if (lengths < 0).any():
        axes.axvline(0, color=TEXT_COLOUR, linewidth=0.7)
    _label_rows(axes, row_names, label, max(0.22, 0.17 * len(group_names) + 0.06), estimate_text_width(margin_notes))
    if show_legend and groups is not None:
        add_legend(axes, {name: colours[name] for name in group_names}, marker="s")
    return positions


def draw_stacked_bars(
    axes: Axes,
    table: pd.DataFrame,
    *,
    label: str = "",
    colours: Mapping[str, str] | None = None,
    show_legend: bool = True,
) -> None:
    """Draw one bar per row of `table`, with one segment per column."""
    colours = colours or assign_category_colours(table.columns)
    widths = table.fillna(0).to_numpy(dtype=float)
    starts = widths.cumsum(axis=1) - widths
    rows, columns = np.nonzero(widths)
    bar_colours = [colours[str(table.columns[column])] for column in columns]
    axes.barh(
        rows, widths[rows, columns], left=starts[rows, columns], color=bar_colours, edgecolor="white", linewidth=0.4
    )
    axes.margins(x=0)
    _label_rows(axes, table.index, label, 0.3, 0)
    if show_legend:
        add_legend(axes, {str(name): colours[str(name)] for name in table.columns}, marker="s")


def _label_rows(axes: Axes, names: pd.Index, label: str, row_inches: float, margin_inches: float) -> None:
    labels = [truncate_label(name, 56) for name in names]
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.set_xlabel(label)
    ensure_panel_size(axes, estimate_text_width(labels) + 3.0 + margin_inches, row_inches * len(labels) + 1.0)

"""The forest plot of a pair's differences across studies."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cellplasticity.contract.colours import DIVERGING_STOPS, TEXT_COLOUR
from cellplasticity.plotting.style import (
    SMALL_FONT_SIZE,
    add_caption,
    create_message_figure,
    create_panels,
    truncate_label,
)
from cellplasticity_plugin.portal.cross_study.comparison import METHODS, PairComparison
from cellplasticity_plugin.portal.cross_study.pooling import MEASURE_TITLES, list_cautions

_STUDY_COLOUR, _SUMMARY_COLOUR, _LEFT_OUT_COLOUR = DIVERGING_STOPS[0], DIVERGING_STOPS[-1], "#999999"
_ROW_INCHES = 0.42
# The axis extends to at most this multiple of the studies' intervals, so that a wide summary does not shrink them.
_MAX_AXIS_RATIO = 2


def draw_forest_plot(comparison: PairComparison) -> Figure:
    studies = comparison.table.dropna(subset=["difference", "ci_low", "ci_high"]).to_dict("records")
    if not studies:
        return create_message_figure(f"No study has a difference for {comparison.title}.")
    rows = [*studies, *comparison.summaries]
    height = 2 + _ROW_INCHES * len(rows)
    figure, (axes,) = create_panels(1, size=(9.5, height), title=comparison.title)
    for position, row in enumerate(rows):
        (_draw_study if position < len(studies) else _draw_summary)(axes, position, row)
    study_limit, limit = (max(max(-row["ci_low"], row["ci_high"]) for row in group) for group in (studies, rows))
    limit = 105 * min(limit, _MAX_AXIS_RATIO * study_limit) or 1
    axes.axvline(0, color=TEXT_COLOUR, linewidth=0.6, zorder=0)
    axes.set(xlim=(-limit, limit), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel(f"Change in {MEASURE_TITLES[comparison.measure]}, in points: condition minus control")
    axes.set_yticks(range(len(rows)), list(map(_format_name, rows)), fontsize=SMALL_FONT_SIZE)
    values_axis = axes.secondary_yaxis("right")
    values_axis.set_yticks(range(len(rows)), list(map(_format_values, rows)), fontsize=SMALL_FONT_SIZE)
    for axis in (axes, values_axis):
        axis.tick_params(axis="y", length=0)
        axis.spines[["left", "right"]].set_visible(False)
    legend = "An open square has no replicates, and a grey one is not pooled."
    add_caption(figure, " ".join([METHODS, legend, *list_cautions(comparison.table)]))
    return figure


def _draw_study(axes: Axes, position: int, row: dict[Any, Any]) -> None:
    colour = _LEFT_OUT_COLOUR if row["left_out"] else _STUDY_COLOUR
    axes.plot([100 * row["ci_low"], 100 * row["ci_high"]], [position] * 2, color=colour, linewidth=1.2)
    size, fill = 4 + 10 * np.sqrt(np.nan_to_num(row["weight"])), colour if row["replicated"] else "white"
    axes.plot(100 * row["difference"], position, "s", color=colour, markerfacecolor=fill, markersize=size)


def _draw_summary(axes: Axes, position: int, row: dict[Any, Any]) -> None:
    corners = 100 * np.array([row[name] for name in ("ci_low", "difference", "ci_high", "difference")])
    axes.fill(corners, position + np.array([0, 0.25, 0, -0.25]), color=_SUMMARY_COLOUR, linewidth=0)


def _format_name(row: dict[Any, Any]) -> str:
    if "n_studies" in row:
        return f"Summary of {row['n_studies']} {'replicated ' if row['studies'] == 'replicated' else ''}studies"
    types = " ↔ ".join(truncate_label(row[side], 20) for side in ("type_a", "type_b"))
    return f"{truncate_label(row['dataset'], 50)}\n{truncate_label(row['contrast'])}; {types}"


def _format_values(row: dict[Any, Any]) -> str:
    interval = f"{100 * row['difference']:+.1f} ({100 * row['ci_low']:+.1f} to {100 * row['ci_high']:+.1f})"
    if "n_studies" in row:
        return f"{interval}\np = {row['p_value']:.2g}, I² = {row['i_squared']:.0%}"
    weight = "not pooled" if np.isnan(row["weight"]) else f"weight {row['weight']:.0%}"
    return f"{interval}\n{weight}{'' if row['replicated'] else ', no replicates'}"

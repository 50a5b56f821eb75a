"""Figures of the screen layer."""

import numpy as np
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.knockouts.screen import ScreenInfo
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL
from cellplasticity.plasticity.figures import describe_scaling

_MAX_ROWS = 20
_HIT_COLOUR, _NON_HIT_COLOUR = "#d55e00", "#a8a8a8"
_AXIS_LABEL = "Change in Phc (percentage points)"


def ranking(layer: Layer[ScreenInfo], data: Dataset) -> Figure:
    """The sets that move Phc furthest beyond random sets like them. A tick marks what such random sets do."""
    table = layer.table("screen").dropna(subset="p_value").head(_MAX_ROWS)
    names = [f"{row.gene_set.replace('_', ' ')} ({row.n_genes})" for row in table.itertuples()]
    figure, axes = plotting.create_figure(7.0, 2.5)
    notes = [f"adj. p = {p_value:.2g}" for p_value in table["p_adjusted"]]
    bar_positions = plotting.draw_bars(axes, names, 100 * table["difference"], notes=notes, label=_AXIS_LABEL)
    for bar, p_value in zip(axes.patches, table["p_adjusted"], strict=True):
        bar.set_facecolor(_HIT_COLOUR if p_value < SIGNIFICANCE_LEVEL else _NON_HIT_COLOUR)
    axes.scatter(100 * table["expected"], bar_positions, marker="|", color="black", s=50, linewidths=1, zorder=3)
    axes.set_title(_format_title(layer))
    plotting.add_caption(figure, "Orange: adjusted p < 0.05. Ticks: random sets of the same size and expression.")
    return figure


def volcano(layer: Layer[ScreenInfo], data: Dataset) -> Figure:
    """Every set's predicted change in Phc against its p-value. Orange sets have adjusted p < 0.05."""
    table = layer.table("screen").dropna(subset="p_value")
    figure, axes = plotting.create_figure(title=_format_title(layer))
    colours = np.where(table["p_adjusted"] < SIGNIFICANCE_LEVEL, _HIT_COLOUR, _NON_HIT_COLOUR)
    axes.scatter(100 * table["difference"], -np.log10(table["p_value"]), c=colours, s=14, linewidths=0)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set(xlabel=_AXIS_LABEL, ylabel="−log10 p against random sets")
    return figure


def _format_title(layer: Layer[ScreenInfo]) -> str:
    return f"Model prediction: {describe_scaling(layer.info['scale'])} of each set, {' vs '.join(layer.info['pair'])}"

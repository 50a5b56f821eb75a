"""Figures of a markers layer."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cellplasticity import plotting
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.plotting.options import parse_positive_integer

_MAX_GROUPS, _MAX_DOT_AREA = 40, 110


def dots(layer: Layer, data: Dataset, genes_each: str = "3") -> Figure:
    """Each group's best markers. A dot's size is the share of cells with the gene, and its colour the mean level, as
    a share of the highest group's."""
    groups = layer.table("groups").nlargest(_MAX_GROUPS, "n_cells").sort_index()["cell_type"]
    n_markers = parse_positive_integer(genes_each, "genes_each", 10)
    top_markers = layer.table("markers").groupby("cell_type", sort=False).head(n_markers)
    if not len(genes := top_markers["gene"][top_markers["cell_type"].isin(groups)].unique()):
        return plotting.create_message_figure("No gene marks any group.")
    table = layer.table("dots").pivot(index="cell_type", columns="gene")
    share, mean = (table[measure].loc[groups, genes].to_numpy(float) for measure in ("share", "mean"))
    names = [plotting.truncate_label(name, 32) for name in groups]
    figure, axes = plotting.create_figure(
        2.4 + 0.07 * max(map(len, names)) + 0.19 * len(genes), max(1.4 + 0.23 * len(names), 3)
    )
    row, column = np.indices(share.shape)
    scatter = axes.scatter(
        column, row, _MAX_DOT_AREA * share, mean / mean.max(axis=0), cmap="Reds", vmin=0, vmax=1, ec="gray", lw=0.3
    )
    axes.set_xticks(
        range(len(genes)), [plotting.truncate_label(gene, 18) for gene in genes], rotation=90, style="italic"
    )
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(-0.7, len(genes) - 0.3), ylim=(len(names) - 0.3, -0.7))
    plotting.add_colour_bar(axes, scatter, "Relative level")
    legend_handles = [
        Line2D([], [], ls="", marker="o", color="gray", ms=(_MAX_DOT_AREA * fraction) ** 0.5, label=f"{fraction:.0%}")
        for fraction in (0.1, 0.5, 1)
    ]
    figure.legend(
        handles=legend_handles,
        loc="outside upper right",
        ncols=3,
        frameon=False,
        fontsize=8,
        title="Cells with the gene",
        title_fontsize=8,
    )
    if len(groups) < len(layer.table("groups")):
        plotting.add_caption(figure, f"The {_MAX_GROUPS} largest groups are shown.")
    return figure

"""Differential expression as a Manhattan plot of fold changes, and as volcanoes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.expression.de.guide import describe_significance
from cellplasticity.analyses.expression.figures import group_by_comparison
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.plotting.style import SMALL_FONT_SIZE

UP_COLOUR, DOWN_COLOUR = "#c8402f", "#1f66ac"
_MAX_COLUMNS = 24
_MAX_VOLCANOES = 12
_LABELS_PER_DIRECTION = 4
_ARROW_STYLE = {"arrowstyle": "-", "linewidth": 0.4, "color": "grey", "shrinkA": 0, "shrinkB": 1, "relpos": (0, 0.5)}


def manhattan(layer: Layer, data: Dataset, cell_type: str | None = None) -> Figure:
    """Each tested gene's log2 fold change, by comparison. The significant genes that change most are named."""
    groups, title = group_by_comparison(layer.table("de"), cell_type, _MAX_COLUMNS)
    if not groups:
        return plotting.create_message_figure("No gene passed the filters in any comparison.")
    figure, axes = plotting.create_figure(max(4.0, 1.0 + 1.15 * len(groups)), 4.8, title=title)
    axis_limit = max(genes["log_fc"].abs().max() for genes in groups.values())
    rng = np.random.default_rng(0)
    for index, genes in enumerate(groups.values()):
        genes = genes.assign(x=index + rng.uniform(-0.42, 0, len(genes)), y=genes["log_fc"])
        _draw_points(axes, genes)
        for sign in (1, -1):
            labelled_genes = genes[genes["significant"] & (sign * genes["y"] > 0)]
            labelled_genes = labelled_genes.loc[labelled_genes["y"].abs().nlargest(_LABELS_PER_DIRECTION).index]
            _draw_gene_labels(axes, labelled_genes, index + 0.05, 0.085 * axis_limit, sign)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(xlim=(-0.55, len(groups) - 0.35), ylim=(-1.1 * axis_limit, 1.1 * axis_limit), ylabel="log2 fold change")
    axes.set_xticks(np.arange(len(groups)) - 0.2, list(groups), rotation=35, ha="right", rotation_mode="anchor")
    plotting.add_caption(figure, _build_caption(layer))
    return figure


def volcano(layer: Layer, data: Dataset, cell_type: str | None = None) -> Figure:
    """Each tested gene's p-value against its log2 fold change, in the comparisons with most significant genes."""
    groups, title = group_by_comparison(layer.table("de"), cell_type, _MAX_VOLCANOES)
    if not groups:
        return plotting.create_message_figure("No gene passed the filters in any comparison.")
    figure, panels = plotting.create_panels(len(groups), title=title)
    for axes, (name, genes) in zip(panels, groups.items(), strict=True):
        genes = genes.assign(x=genes["log_fc"], y=-np.log10(genes["p_value"].clip(lower=1e-300)))
        _draw_points(axes, genes)
        axis_limit = 1.05 * genes["x"].abs().max()
        labelled_genes = genes[genes["significant"]].nlargest(2 * _LABELS_PER_DIRECTION, "y")
        _draw_gene_labels(axes, labelled_genes, axis_limit, 0.07 * genes["y"].max(), 1)
        axes.set(xlabel="log2 fold change", ylabel="−log10 p", xlim=(-axis_limit, 1.6 * axis_limit))
        axes.set_title(name)
    plotting.add_caption(figure, _build_caption(layer))
    return figure


def _draw_points(axes: Axes, genes: pd.DataFrame) -> None:
    genes = genes.sort_values("significant", kind="stable")
    colours = np.where(
        genes["significant"], np.where(genes["log_fc"] > 0, UP_COLOUR, DOWN_COLOUR), plotting.MISSING_COLOUR
    )
    axes.scatter(genes["x"], genes["y"], c=colours, s=7, linewidths=0, rasterized=True)


def _draw_gene_labels(axes: Axes, genes: pd.DataFrame, x: float, spacing: float, sign: int) -> None:
    """Draw the gene names in a column at `x`, at least `spacing` apart, on the side of zero given by `sign`."""
    height = np.inf
    for index, gene in enumerate(genes.itertuples()):
        height = min(max(sign * gene.y, (len(genes) - index) * spacing), height - spacing)
        text = plotting.truncate_label(gene.gene, 12)
        position, font_size = (x, sign * height), SMALL_FONT_SIZE - 1
        axes.annotate(text, (gene.x, gene.y), position, arrowprops=dict(_ARROW_STYLE), va="center", fontsize=font_size)


def _build_caption(layer: Layer) -> str:
    caption = f"Red (higher) and blue (lower) genes have {describe_significance(layer)}."
    if trend_key := layer.parameters.get("trend_key"):
        caption += f"\nFor {trend_key}, the fold change is drawn per unit."
    if "cell" in (units := set(layer.table("comparisons")["unit"])):
        caption += (
            "\nSome comparisons have cells as replicates." if "sample" in units else "\nCells were the replicates."
        )
    return caption

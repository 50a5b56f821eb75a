"""The dot plot of enriched gene sets."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.expression.figures import group_by_comparison
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.plotting.style import ensure_panel_size, estimate_text_width

_MAX_SETS = 30
_MAX_COLUMNS = 30
_LEGEND_P_VALUES = (0.05, 0.01, 0.001)


def dots(layer: Layer, data: Dataset, cell_type: str | None = None) -> Figure:
    """Gene sets with adjusted p ≤ 0.05. Red sets rise and blue ones fall, and a larger dot has a smaller p-value."""
    groups, title = group_by_comparison(layer.table("gsea"), cell_type, _MAX_COLUMNS)
    table = pd.concat([rows.assign(column=index) for index, rows in enumerate(groups.values())])
    significant = table[table["significant"]].astype({"gene_set": str})
    if significant.empty:
        return plotting.create_message_figure("No gene set is enriched at adjusted p ≤ 0.05 in any comparison.")
    sets = significant.groupby("gene_set")["nes"].agg(count="size", mean="mean", strength=lambda nes: nes.abs().mean())
    selected_sets = sets.nlargest(_MAX_SETS, ["count", "strength"]).sort_values("mean", ascending=False).index
    significant = significant[significant["gene_set"].isin(selected_sets)]
    labels = [plotting.truncate_label(name.removeprefix("HALLMARK_").replace("_", " "), 56) for name in selected_sets]

    figure, axes = plotting.create_figure(4.0, 3.6, title=title)
    ensure_panel_size(axes, 1.2 * estimate_text_width(labels) + 0.4 * len(groups) + 2.4, 0.22 * len(labels) + 1.9)
    colour_limit = significant["nes"].abs().max()
    marker_style = {
        "cmap": "RdBu_r",
        "vmin": -colour_limit,
        "vmax": colour_limit,
        "edgecolors": "black",
        "linewidths": 0.3,
        "zorder": 2,
    }
    rows = selected_sets.get_indexer(significant["gene_set"])
    areas = _compute_marker_areas(significant["p_adjusted"].to_numpy())
    markers = axes.scatter(significant["column"], rows, s=areas, c=significant["nes"], **marker_style)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_xticks(range(len(groups)), list(groups), rotation=40, ha="right", rotation_mode="anchor")
    axes.set(xlim=(-0.6, len(groups) - 0.4), ylim=(len(labels) - 0.4, -0.6), axisbelow=True)
    axes.grid(color="#eeeeee", linewidth=0.6)
    plotting.add_colour_bar(axes, markers, "Normalised enrichment score")
    handles = [axes.scatter([], [], s=area, color="grey") for area in _compute_marker_areas(np.array(_LEGEND_P_VALUES))]
    legend_labels = [f"{p_value:g}" for p_value in _LEGEND_P_VALUES]
    legend_style = {"frameon": False, "fontsize": 8, "title_fontsize": 8}
    figure.legend(
        handles, legend_labels, title="Adjusted p", loc="outside lower right", ncols=len(legend_labels), **legend_style
    )
    if len(sets) > _MAX_SETS:
        axes.set_xlabel(f"The {_MAX_SETS} of {len(sets):,} sets found in most comparisons")
    return figure


def _compute_marker_areas(p_values: np.ndarray) -> np.ndarray:
    return 13 * np.log10(np.maximum(p_values, _LEGEND_P_VALUES[-1])) ** 2

"""Figures of the regulons layer."""

import numpy as np
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses._common.regulons import find_regulons
from cellplasticity.analyses.regulators.regulons import RegulonsInfo
from cellplasticity.analyses.regulators.regulons.activity import FDR, MIN_DIFFERENCE
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import get_or_compute_embedding
from cellplasticity.plotting.options import MAX_NAMES, parse_comma_separated

_MAX_ROWS = 40
_DEFAULT_PANELS = 6


def by_type(layer: Layer[RegulonsInfo], data: Dataset) -> Figure:
    """The regulons most specific to each cell type, coloured by their mean activity there as a z-score."""
    table = layer.table("specificity")
    top_regulons = table[table["rank"] <= np.clip(_MAX_ROWS // table["cell_type"].nunique(), 1, 5)]["regulon"].unique()
    scores = table.pivot(index="regulon", columns="cell_type", values="z_score")
    scores = scores.loc[top_regulons, table["cell_type"].unique()]
    sizes = layer.table("summary").set_index("regulon")["n_targets"]
    figure, axes = plotting.create_figure(title=_get_display_noun(layer).capitalize() + " by cell type")
    scores = scores.rename(lambda name: f"{name}, {sizes[name]} targets")
    plotting.draw_heatmap(axes, scores, label="Mean activity (z-score)", centre=0, limits=(-3, 3))
    return figure


def on_embedding(layer: Layer[RegulonsInfo], data: Dataset, regulons: str = "") -> Figure:
    """Each cell's AUCell activity, by default of the regulons most specific to a cell type."""
    xy = get_or_compute_embedding(data)
    scores, names = layer.array("activity"), layer.info["regulons"]
    requested_names = parse_comma_separated(regulons, MAX_NAMES, "regulons")
    if not requested_names and "specificity" in layer.tables:
        ranking = layer.table("specificity").sort_values(["rank", "specificity"], ascending=[True, False])
        requested_names = list(ranking["regulon"].unique()[:_DEFAULT_PANELS])
    columns = find_regulons(
        layer, requested_names or [names[index] for index in np.argsort(-np.nanstd(scores, axis=0))[:_DEFAULT_PANELS]]
    )
    panels = [(plotting.truncate_label(name), scores[:, column]) for name, column in columns.items()]
    return plotting.build_embedding_figure(xy, panels, label="AUCell", size=(3.4, 2.7))


def between_conditions(layer: Layer[RegulonsInfo], data: Dataset) -> Figure:
    """The largest changes of activity between conditions, within each cell type. A dot marks a significant one."""
    table = layer.table("differences")
    if table.empty:
        return plotting.create_message_figure("No cell type has enough cells and replicates in both conditions.")
    contrast = table["condition"].astype(str) + " vs " + table["control"].astype(str)
    group = table["cell_type"].astype(str) + ("" if contrast.nunique() == 1 else ": " + contrast)
    table = table.assign(group=group, size=table["difference"].abs())
    top_regulons = table.sort_values(["significant", "size"], ascending=False)["regulon"].unique()[:_MAX_ROWS]
    changes, is_significant = (
        table.pivot(index="regulon", columns="group", values=name) for name in ("difference", "significant")
    )
    order = changes.loc[top_regulons].mean(axis=1).sort_values(ascending=False).index
    figure, axes = plotting.create_figure(title=contrast.iloc[0] if contrast.nunique() == 1 else "")
    plotting.draw_heatmap(axes, changes.loc[order], label="Difference in activity (z-score)", centre=0)
    rows, columns = np.nonzero(is_significant.loc[order].eq(True).to_numpy())
    axes.scatter(columns + 0.5, rows + 0.5, s=7, color="black", edgecolors="white", linewidths=0.4)
    units = " or ".join(table["unit"].unique())
    plotting.add_caption(figure, f"Dots: |difference| > {MIN_DIFFERENCE} and FDR < {FDR}, between {units}.")
    return figure


def _get_display_noun(layer: Layer[RegulonsInfo]) -> str:
    return "co-expression modules" if layer.info["kind"] == "co-expression" else "regulons"

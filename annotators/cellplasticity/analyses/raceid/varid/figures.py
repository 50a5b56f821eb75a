"""Figures of a varid layer."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.raceid import drawing
from cellplasticity.analyses.raceid.varid.comparison import compute_log2_fold_change
from cellplasticity.analyses.raceid.varid.neighbourhoods import Neighbourhoods
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import get_or_compute_embedding
from cellplasticity.dataset.representation import expand_to_all_cells
from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.plotting.options import parse_gene_names

_MIN_RELATIVE_PROBABILITY = 0.02
_MAX_GENES = 48
_MAX_PANELS = 12
_MAX_SETS = 24
_MAX_FACTORS = 30


def transitions(layer: Layer, data: Dataset) -> Figure:
    """Groups of cells, joined by the probability that one step on the pruned graph leads from one to the other.
    Transitions under 2% of the strongest are not drawn. Any grey cells are in no group."""
    table = layer.table("transitions")
    table = table[table["probability"] > _MIN_RELATIVE_PROBABILITY * table["probability"].max()]
    figure, axes = plotting.create_figure(6.0, 4.8)
    nodes = drawing.draw_groups(axes, data, _get_groups(layer), layer.table("groups")["group"])
    drawing.draw_edges(axes, nodes, table[["group_a", "group_b"]], table["probability"], "Transition probability")
    return figure


def noise(layer: Layer, data: Dataset, genes: str = "") -> Figure:
    """Each cell's mean local variability, and its chance of stepping into another group. Any grey cells were left out.

    If genes are chosen, the local variability of each instead.
    """
    xy = get_or_compute_embedding(data)
    columns = {
        "Mean local variability": layer.column("noise"),
        "Chance of leaving the group": layer.column("transition"),
    }
    if genes:
        positions = data.require_genes(parse_gene_names(genes, _MAX_PANELS))
        values = _compute_variability(layer, data, positions)
        columns = {f"Local variability of {gene}": values[gene] for gene in values}
    return plotting.build_embedding_figure(xy, list(columns.items()))


def variable_genes(layer: Layer, data: Dataset, genes: str = "") -> Figure:
    """The local variability of each group's most variable genes, or of those chosen, over the gene's own mean."""
    table = layer.table("variable_genes")
    by_group = table[table["variable"]].groupby("group", observed=True, sort=False)
    top_genes = by_group.head(max(_MAX_GENES // max(by_group.ngroups, 1), 1))["gene"].unique()
    names = parse_gene_names(genes, 2 * _MAX_GENES) or list(top_genes)[: 2 * _MAX_GENES]
    if not names:
        return plotting.create_message_figure("No gene is clearly more variable in a group than in the other cells.")
    values = _compute_variability(layer, data, data.require_genes(names))
    groups = _get_groups(layer).cat.remove_unused_categories()
    membership = encode_one_hot(groups.cat.codes.to_numpy())
    means = membership.T @ values.fillna(0).to_numpy() / membership.getnnz(axis=0)[:, None]
    ratios = pd.DataFrame(
        compute_log2_fold_change(means, values.mean().to_numpy()), groups.cat.categories, values.columns
    )
    figure, axes = plotting.create_figure(3.5, 2.5)
    plotting.draw_heatmap(axes, ratios.T, label="log₂ variability over that of all cells", centre=0)
    return figure


def phc(layer: Layer, data: Dataset) -> Figure:
    """Phc, which comes from a classifier, beside VarID's transition probability, which does not."""
    return drawing.build_phc_figure(layer, "transition_probability", "Transition probability")


def modules(layer: Layer, data: Dataset) -> Figure:
    """Modules of genes whose local variability rises and falls together along pseudotime."""
    return drawing.build_module_figure(layer, "variability", "Pseudotime")


def enrichment(layer: Layer, data: Dataset) -> Figure:
    """The gene sets that are over-represented among the variable genes of each group or module."""
    table = layer.table("enrichment")
    table = table[table["p_adjusted"] < 0.05].groupby("group", observed=True, sort=False).head(3)
    table = table.loc[table["p_adjusted"].nsmallest(_MAX_SETS).index.sort_values()]
    if table.empty:
        return plotting.create_message_figure("No gene set is over-represented at a false discovery rate of 5%.")
    figure, axes = plotting.create_figure(5.0, 1.5)
    notes = [f"{row.group}: {row.overlap} of {row.n_genes} genes" for row in table.itertuples()]
    neg_log_p = -np.log10(table["p_adjusted"].clip(lower=1e-300))
    plotting.draw_bars(axes, table["gene_set"], neg_log_p, notes=notes, label="−log₁₀ adjusted p")
    return figure


def network(layer: Layer, data: Dataset) -> Figure:
    """Variable transcription factors, joined where one's local variability predicts another's. The links are
    associations, with no direction of cause."""
    table = layer.table("network").astype(dict.fromkeys(["tf", "target", "tf_group", "target_group"], str))
    if table.empty:
        return plotting.create_message_figure(
            "Fewer than two transcription factors are variable, so there is no network."
        )
    endpoints = pd.DataFrame(table[["tf", "tf_group", "target", "target_group"]].to_numpy().reshape(-1, 2))
    group_by_factor = endpoints.drop_duplicates(0).head(_MAX_FACTORS).set_index(0)[1].sort_values(kind="stable")
    table = table[table["tf"].isin(group_by_factor.index) & table["target"].isin(group_by_factor.index)]
    nodes = pd.DataFrame(drawing.compute_circular_layout(len(group_by_factor)), group_by_factor.index)
    colours = plotting.assign_category_colours(group_by_factor)
    figure, axes = plotting.create_figure(6.6, 5.6)
    axes.set(aspect="equal", xlim=(-1.15, 1.15), ylim=(-1.15, 1.15))
    axes.set_axis_off()
    drawing.draw_nodes(axes, nodes, {gene: colours[group] for gene, group in group_by_factor.items()})
    drawing.draw_edges(axes, nodes, table[["tf", "target"]], table["importance"], "Importance")
    plotting.add_legend(axes, colours, title="Variable in")
    return figure


def _get_groups(layer: Layer) -> pd.Series:
    return layer.column("group" if "group" in layer.columns else "cluster")


def _compute_variability(layer: Layer, data: Dataset, genes: np.ndarray) -> pd.DataFrame:
    neighbourhoods = Neighbourhoods.from_arrays(layer.arrays)
    values = neighbourhoods.compute_gene_variability(data, genes, layer.parameters["variability"])
    return pd.DataFrame(
        expand_to_all_cells(data, neighbourhoods.rows, values), columns=[data.genes[gene] for gene in genes]
    )

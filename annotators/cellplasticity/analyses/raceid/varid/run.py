"""Run VarID, and assemble its columns, tables and notes."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.analyses._common.pseudotime import read_input_pseudotime, validate_pseudotime_key
from cellplasticity.analyses.raceid.filtering import FilteredCells, filter_cells, resolve_excluded_genes
from cellplasticity.analyses.raceid.gene_modules import TimeBins
from cellplasticity.analyses.raceid.groups import build_phc_comparison, find_group_codes, resolve_cell_types
from cellplasticity.analyses.raceid.varid import VaridInfo, VaridParameters, programmes
from cellplasticity.analyses.raceid.varid.graph import UNASSIGNED, PrunedGraph, build_graph, load_matching_graph
from cellplasticity.analyses.raceid.varid.neighbourhoods import MEASURE_BY_COLUMN_KIND
from cellplasticity.analyses.raceid.varid.transitions import compute_exit_probability, compute_group_transitions
from cellplasticity.analyses.raceid.varid.variability import build_variable_gene_table, compute_variability_statistics
from cellplasticity.contract import Context, Notes, Result
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.representation import expand_to_all_cells
from cellplasticity.errors import InputError
from cellplasticity.messages import ColumnRef, ParameterRef
from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.numerics.threads import limit_blas_threads

SELECTION_GROUP = "selection"
_MIN_GROUP_SIZE = 3
# Figure name -> (title, the table that it requires).
_FIGURES = {
    "transitions": ("Transitions on the embedding", "transitions"),
    "noise": ("Local variability", "groups"),
    "variable_genes": ("Genes that are more variable in each group", "variable_genes"),
    "phc": ("Transition probability beside Phc", "phc_comparison"),
    "modules": ("Variability along pseudotime", "modules"),
    "enrichment": ("Pathways among the variable genes", "enrichment"),
    "network": ("Variable transcription factors", "network"),
}


def validate_request(data: Dataset, parameters: VaridParameters) -> None:
    cells = _filter_cells(data, parameters)
    resolve_excluded_genes(data, parameters)
    _resolve_selection(data, parameters, cells)
    resolve_cell_types(data, parameters, Context(), cells.rows)
    root, pseudotime_key = ParameterRef("root"), ParameterRef("pseudotime_key")
    if parameters.root is not None and parameters.pseudotime_key:
        raise InputError(
            t"Both {root} and {pseudotime_key} were given. Give {root} to compute a pseudotime, or the column."
        )
    if parameters.lineage and parameters.root is None and not parameters.pseudotime_key:
        raise InputError(
            t"{ParameterRef('lineage')} was given without a pseudotime to follow. Give {root} or {pseudotime_key} as "
            t"well."
        )
    validate_pseudotime_key(data, parameters.pseudotime_key)


# The expensive steps use their own thread pools. BLAS threads would only busy-wait between small products.
@limit_blas_threads()
def run_varid(data: Dataset, parameters: VaridParameters, context: Context) -> Result[VaridInfo]:
    """Build or reuse the pruned graph, then compute transitions and variable genes for its groups."""
    context.progress(0, "Filtering cells and genes")
    cells = _filter_cells(data, parameters)
    types = resolve_cell_types(data, parameters, context, cells.rows)
    pathways = None if parameters.gene_sets is None else programmes.read_pathways(data, parameters.gene_sets)
    factors = None if parameters.tfs is None else programmes.read_transcription_factors(data, parameters.tfs)
    stored_graph = load_matching_graph(data, context.layers.get("graph"), parameters)
    graph = stored_graph or build_graph(data, cells, parameters, context.progress)
    neighbourhoods, links = graph.neighbourhoods, graph.neighbourhoods.links
    groups = graph.clusters.set_categories(graph.clusters.categories.drop(UNASSIGNED, errors="ignore"))
    groups = groups if types is None else types

    group_names, membership = _get_compared_groups(groups, _resolve_selection(data, parameters, cells))
    time_bins = _build_time_bins(data, parameters, context, cells, groups)
    statistics = compute_variability_statistics(
        data,
        graph.genes,
        neighbourhoods,
        parameters.variability,
        membership,
        time_bins,
        lambda fraction: context.progress(0.72 + 0.23 * fraction, "Measuring local variability"),
    )
    names = [data.genes[gene] for gene in graph.genes]
    variable_genes = build_variable_gene_table(
        statistics, group_names, names, graph.info["overlap_factor"], parameters.published_test
    )
    tables = _build_transition_tables(links, groups, statistics.noise, context)
    # Hosts show the first table, which for a selection is its variable genes.
    if parameters.cells is None:
        tables["variable_genes"] = variable_genes
    else:
        tables = {"variable_genes": variable_genes} | tables

    network_cells = np.arange(len(cells.rows))
    gene_lists = dict(iter(variable_genes[variable_genes["variable"]].groupby("group", sort=False)["gene"]))
    if time_bins:
        tables = time_bins.build_module_tables(statistics.trends, names) | tables
        gene_lists = {f"module {module_id}": genes for module_id, genes in tables["modules"].groupby("module")["gene"]}
        network_cells = time_bins.membership.nonzero()[0]
    if pathways:
        tables["enrichment"] = programmes.build_enrichment_table(data, pathways, gene_lists, graph.genes)
    if factors:
        tables["network"] = programmes.build_network_table(
            data,
            factors,
            gene_lists,
            neighbourhoods,
            network_cells,
            parameters,
            lambda fraction: context.progress(0.95 + 0.05 * fraction, "Linking transcription factors"),
        )

    expand = partial(expand_to_all_cells, data, cells.rows)
    obs = {
        "cluster": cells.expand_groups(graph.clusters),
        "noise": expand(statistics.noise),
        "transition": expand(compute_exit_probability(links, groups.codes)),
        "links": expand(np.diff(links.indptr)),
    }
    notes = cells.build_notes(data, parameters.label_key) + _build_notes(graph) + (pathways.notes if pathways else [])
    return Result(
        obs=obs if types is None else obs | {"group": cells.expand_groups(types)},
        tables=tables,
        arrays=graph.to_arrays(data),
        info=graph.info | {"n_total_cells": data.n_cells},
        notes=notes,
        figures={name: title for name, (title, table) in _FIGURES.items() if table in tables},
        listed=[] if stored_graph else ["cluster", "noise", "transition"],
        on_request=dict.fromkeys(MEASURE_BY_COLUMN_KIND, data.genes),
    )


def _filter_cells(data: Dataset, parameters: VaridParameters) -> FilteredCells:
    return filter_cells(data, parameters.min_counts, "VarID", published_min_counts=1000)


def _resolve_selection(data: Dataset, parameters: VaridParameters, cells: FilteredCells) -> np.ndarray | None:
    if parameters.cells is None:
        return None
    is_selected = data.select_cells(parameters.cells)[cells.rows]
    if min(is_selected.sum(), (~is_selected).sum()) < _MIN_GROUP_SIZE:
        raise InputError(
            t"The selection holds {is_selected.sum():,} of the {len(is_selected):,} cells that pass the filter, and "
            t"{_MIN_GROUP_SIZE} are needed both inside and outside it. Select other cells, or lower "
            t"{ParameterRef('min_counts')}."
        )
    return is_selected


def _get_compared_groups(groups: pd.Categorical, is_selected: np.ndarray | None) -> tuple[list[str], sparse.csr_matrix]:
    """Return the names and the cells × groups membership of the groups to test against all other cells."""
    if is_selected is not None:
        return [SELECTION_GROUP], encode_one_hot(is_selected.astype(int) - 1)
    return list(groups.categories), encode_one_hot(groups.codes, len(groups.categories))


def _build_time_bins(
    data: Dataset, parameters: VaridParameters, context: Context, cells: FilteredCells, groups: pd.Categorical
) -> TimeBins | None:
    if (time := read_input_pseudotime(data, parameters, context, cells.rows)) is None:
        return None
    if parameters.lineage:
        time[~np.isin(groups.codes, find_group_codes(parameters.lineage, groups, "lineage"))] = np.nan
    return TimeBins(time)


def _build_transition_tables(
    links: sparse.csr_matrix, groups: pd.Categorical, noise: np.ndarray, context: Context
) -> dict[str, pd.DataFrame]:
    names = groups.categories
    directed = compute_group_transitions(links, groups.codes, len(names))
    symmetric = np.sqrt(directed * directed.T)
    a, b = np.triu_indices(len(names), 1)
    pairs = {"probability": symmetric[a, b], "a_to_b": directed[a, b], "b_to_a": directed[b, a]}
    by_group = pd.Series(noise).groupby(groups, observed=False)
    summary = {"n_cells": by_group.size().to_numpy(), "median_noise": by_group.median().to_numpy()}
    tables = {
        "transitions": pd.DataFrame({"group_a": names[a], "group_b": names[b], **pairs}).sort_values(
            "probability", ascending=False, kind="stable"
        ),
        "groups": pd.DataFrame({"group": names, **summary, "stay_probability": directed.diagonal()}),
    }
    if "baseline" in context.layers:
        measure = pd.DataFrame(symmetric, names, names)
        tables["phc_comparison"] = build_phc_comparison(
            measure, "transition_probability", context.get_layer("baseline")
        )
    return tables


def _build_notes(graph: PrunedGraph) -> Notes:
    notes, info = Notes(), graph.info
    notes.add_detail(
        "genes_kept",
        f"{info['n_expressed_genes']:,} genes reach a count of {info['min_expression']:g} in {info['min_cells']:,} "
        f"cells, and {info['n_genes']:,} remain after exclusions. {info['share_pruned']:.1%} of links were pruned.",
    )
    notes.add_detail(
        "overlap",
        t"{ColumnRef('p_overlap_adjusted')} allows for neighbourhoods sharing cells, which the published test does "
        t"not. It describes these cells, and not how samples vary.",
    )
    if n_isolated := int((graph.neighbourhoods.links.getnnz(axis=1) == 0).sum()):
        notes.add_detail(
            "isolated", f"A cell that lost all its links has a variability of 0. That holds for {n_isolated:,} of them."
        )
    if (reads_per_molecule := info["reads_per_molecule"]) > 1:
        notes.add_detail(
            "read_counts",
            f"These look like read counts without UMIs, so the graph was built from counts ÷ {reads_per_molecule:.0f}.",
        )
    if info["share_pruned"] > 0.5:
        notes.add_caution(
            "poor_fit",
            t"Most links were pruned, so the noise model fits these counts badly. Try a lower "
            t"{ParameterRef('link_threshold')}.",
        )
    return notes

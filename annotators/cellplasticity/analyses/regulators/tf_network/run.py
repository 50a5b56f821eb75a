"""The tf_network run: select cells and genes, impute expression, and fit each cluster's network."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from cellplasticity.analyses.regulators.factors import Regulators, find_detected_genes, read_regulators, sort_by_name
from cellplasticity.analyses.regulators.tf_network import NetworkInfo, NetworkParameters, ridge
from cellplasticity.analyses.regulators.tf_network.imputation import impute_expression
from cellplasticity.analyses.regulators.tf_network.network import (
    RegulatoryNetwork,
    compute_neighbour_distances,
    iter_cluster_blocks,
)
from cellplasticity.contract import Context, Notes, Result
from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.representation import (
    compute_representation,
    expand_to_all_cells,
    read_obsm_points,
    sample_rows,
)
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import HostText, Message, ParameterRef
from cellplasticity.numerics.neighbours import build_symmetric_graph, find_nearest_neighbours
from cellplasticity.numerics.pca import select_variable_genes
from cellplasticity.numerics.threads import limit_blas_threads, map_parallel

PURPOSE = "A transcription-factor network"
MIN_CELLS = 50
MIN_CELLS_PER_CLUSTER = 20
EMBEDDING_NEIGHBOURS = 200
UNLABELLED = "unlabelled"


def validate_request(data: Dataset, parameters: NetworkParameters) -> None:
    read_regulators(data, parameters, PURPOSE)
    if parameters.edges == "prior" and parameters.prior is None:
        raise InputError(
            t"{ParameterRef('edges')} is 'prior', and no prior was given. Give one, or leave {ParameterRef('edges')} "
            t"out."
        )
    Design.from_parameters(data, parameters).validate_columns()
    for key in filter(None, (parameters.use_rep, parameters.basis)):
        read_obsm_points(data, key)


@limit_blas_threads()
def run_tf_network(data: Dataset, parameters: NetworkParameters, context: Context) -> Result[NetworkInfo]:
    regulators = read_regulators(data, parameters, PURPOSE)
    if parameters.edges == "any":
        regulators = regulators._replace(prior_edges=None)
    context.progress(0.0, "Finding principal components")
    points, rows, source = compute_representation(data, parameters.use_rep, purpose=PURPOSE)
    basis, xy = _select_embedding(data, parameters, points, rows, source)
    has_coordinates = np.isfinite(xy).all(axis=1)
    points, rows, xy = points[has_coordinates], rows[has_coordinates], xy[has_coordinates]
    if len(rows) < MIN_CELLS:
        raise InputError(f"{PURPOSE} needs at least {MIN_CELLS} cells with values, and found {len(rows)}.")
    clusters = _assign_clusters(Design.from_parameters(data, parameters).labels[rows])

    simulated_cells = _sample_simulated_cells(xy, clusters.codes, parameters)
    cluster_starts = np.searchsorted(clusters.codes[simulated_cells], np.arange(len(clusters.categories) + 1))
    context.progress(0.2, "Imputing expression")
    values = log_normalise(data.read_values(rows[simulated_cells]))
    genes, n_regulators, allowed_edges = _select_modelled_genes(data, values, regulators, parameters.max_genes)
    raw_expression = values[:, genes].toarray()
    expression = impute_expression(raw_expression, points[simulated_cells])
    regulator_std = np.maximum(expression[:, :n_regulators].std(axis=0), 1e-6)

    def fit_cluster(cluster: int) -> sparse.csr_matrix:
        cells = np.arange(*cluster_starts[cluster : cluster + 2])
        if len(cells) < MIN_CELLS_PER_CLUSTER:
            centre = points[simulated_cells[cells]].mean(axis=0, keepdims=True)
            nearest = find_nearest_neighbours(points[simulated_cells], MIN_CELLS_PER_CLUSTER, queries=centre)
            cells = np.union1d(cells, nearest.indices)
        edges = ridge.select_edges(
            expression[cells], regulator_std, allowed_edges, parameters.max_edges, parameters.seed
        )
        return ridge.refit_edges(expression[cells], edges).tocsr()

    fits = map_parallel(
        fit_cluster, range(len(clusters.categories)), lambda fraction: context.progress(0.3 + 0.6 * fraction, "Fitting")
    )
    n_neighbours = min(EMBEDDING_NEIGHBOURS, len(simulated_cells) // 4)
    neighbours = find_nearest_neighbours(xy[simulated_cells], n_neighbours).indices
    neighbour_distances = [
        compute_neighbour_distances(expression, cells, neighbours[cells])
        for _, cells in iter_cluster_blocks(cluster_starts, 128)
    ]
    network = RegulatoryNetwork(
        genes=np.array(data.genes)[genes],
        expression=expression,
        max_expression=raw_expression.max(axis=0),
        cluster_starts=cluster_starts,
        xy=xy[simulated_cells],
        neighbours=neighbours,
        neighbour_distances=np.vstack(neighbour_distances),
        coefficients=sparse.vstack(fits, format="csr"),
    )

    notes = Notes(regulators.notes)
    notes.add_detail(
        "network", t"The networks link {n_regulators:,} factors to {len(genes):,} genes. Cells move on {basis}."
    )
    if len(simulated_cells) < len(rows):
        notes.add_detail(
            "sampled",
            f"{len(simulated_cells):,} of {len(rows):,} cells are simulated; each other follows the nearest of its "
            "type.",
        )
    if len(small_clusters := clusters.categories[np.diff(cluster_starts) < MIN_CELLS_PER_CLUSTER]):
        notes.add_detail(
            "small_clusters",
            f"Nearby cells were added to fit clusters of under {MIN_CELLS_PER_CLUSTER} cells: "
            f"{format_names(small_clusters, 5)}.",
        )
    if allowed_edges is None:
        notes.add_caution(
            "no_prior", "Without a prior, edges rest on co-expression alone, and cannot tell cause from effect."
        )
    representatives = _find_representatives(points, clusters.codes, simulated_cells)
    return Result(
        obsm={"cells": expand_to_all_cells(data, rows, np.column_stack([representatives, xy]))},
        tables=_build_tables(network, clusters.categories),
        arrays=network.to_arrays(),
        info={
            "clusters": list(clusters.categories),
            "regulators": network.genes[:n_regulators].tolist(),
            "edges": "any" if allowed_edges is None else "prior",
            "label_key": data.resolve_label_key(parameters.label_key),
        },
        notes=notes,
        figures={"hubs": "The factors with most targets"},
    )


def _select_embedding(
    data: Dataset, parameters: NetworkParameters, points: np.ndarray, rows: np.ndarray, source: str
) -> tuple[Message, np.ndarray]:
    """Return a description of the embedding, and its coordinates at `rows`.

    The embedding is `basis`, or the dataset's default, or else the first two dimensions of `points`.
    """
    stored = (parameters.basis, read_obsm_points(data, parameters.basis)) if parameters.basis else data.find_embedding()
    if stored:
        key, coordinates = stored
        basis, xy = Message(HostText(f"obsm[{key!r}]", panel=repr(key))), coordinates[rows]
    else:
        basis, xy = Message(t"the first two of {source}"), points
    if xy.shape[1] < 2 or not (np.nanstd(xy[:, :2], axis=0) > 0).all():
        raise InputError(
            t"Cells cannot move on {basis}: it lacks two dimensions that vary. Set {ParameterRef('basis')} to an "
            t"embedding."
        )
    return basis, xy[:, :2].astype(np.float32)


def _assign_clusters(types: pd.Categorical) -> pd.Categorical:
    return types.add_categories(UNLABELLED).fillna(UNLABELLED).remove_unused_categories()


def _sample_simulated_cells(xy: np.ndarray, codes: np.ndarray, parameters: NetworkParameters) -> np.ndarray:
    """Return a sample stratified by cluster `codes`, ordered so that adjacent cells share most of their neighbours."""
    max_cells = max(parameters.max_cells, int(codes.max()) + 1)
    simulated_cells = sample_rows(np.arange(len(xy)), max_cells, codes, parameters.seed)
    graph = build_symmetric_graph(find_nearest_neighbours(xy[simulated_cells], 15).indices)
    simulated_cells = simulated_cells[csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)]
    return simulated_cells[np.argsort(codes[simulated_cells], kind="stable")]


def _find_representatives(points: np.ndarray, codes: np.ndarray, simulated_cells: np.ndarray) -> np.ndarray:
    """Return, for each cell, the index in `simulated_cells` of the nearest one in its cluster."""
    representatives = np.empty(len(points), np.int64)
    for code in np.unique(codes):
        candidates, cells = np.flatnonzero(codes[simulated_cells] == code), codes == code
        nearest = find_nearest_neighbours(points[simulated_cells[candidates]], 1, queries=points[cells]).indices[:, 0]
        representatives[cells] = candidates[nearest]
    representatives[simulated_cells] = np.arange(len(simulated_cells))
    return representatives


def _select_modelled_genes(
    data: Dataset, values: sparse.csr_matrix, regulators: Regulators, n_variable: int
) -> tuple[np.ndarray, int, sparse.csc_matrix | None]:
    """Return the gene indices with the regulators first, the number of regulators, and the prior's edges among them."""
    expressed, prior_edges = np.flatnonzero(find_detected_genes(values)), regulators.prior_edges
    factors = np.intersect1d(regulators.factors, expressed)
    genes = np.union1d(expressed[select_variable_genes(values[:, expressed], n_variable)], factors)
    if prior_edges is not None:
        factors = factors[prior_edges[factors][:, genes].getnnz(axis=1) > 0]
    if not len(factors):
        raise InputError(
            "No transcription factor is detected in 1% of the cells and, with a prior, has a target among the "
            "variable genes. Give a longer list or a larger prior."
        )
    genes = np.concatenate([sort_by_name(data, factors), sort_by_name(data, np.setdiff1d(genes, factors))])
    return genes, len(factors), None if prior_edges is None else prior_edges[genes[: len(factors)]][:, genes].tocsc()


def _build_tables(network: RegulatoryNetwork, clusters: pd.Index) -> dict[str, pd.DataFrame]:
    edges = network.coefficients.tocoo()
    cluster, regulator = np.divmod(edges.row, network.n_regulators)
    table = pd.DataFrame(
        {
            "cluster": pd.Categorical.from_codes(cluster, clusters),
            "tf": pd.Categorical.from_codes(regulator, network.genes[: network.n_regulators]),
            "target": pd.Categorical.from_codes(edges.col, network.genes),
            "coefficient": edges.data,
        }
    )
    hubs = table.groupby(["cluster", "tf"], observed=True).size().rename("n_targets").reset_index()
    return {"edges": table, "hubs": hubs.sort_values(["cluster", "n_targets"], ascending=[True, False])}

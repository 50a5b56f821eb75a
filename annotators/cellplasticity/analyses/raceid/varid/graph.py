"""Build VarID's pruned neighbour graph and cluster it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.analyses.raceid.filtering import FilteredCells
from cellplasticity.analyses.raceid.varid import VaridInfo, VaridParameters
from cellplasticity.analyses.raceid.varid.gene_selection import select_genes
from cellplasticity.analyses.raceid.varid.links import assess_links
from cellplasticity.analyses.raceid.varid.local_variance import compute_overlap_factor
from cellplasticity.analyses.raceid.varid.neighbourhoods import Neighbourhoods
from cellplasticity.analyses.raceid.varid.residuals import choose_dimension, compute_residual_components
from cellplasticity.contract import Progress
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.labels import to_cluster_labels
from cellplasticity.numerics.communities import cluster_louvain
from cellplasticity.numerics.neighbours import build_directed_graph, find_nearest_neighbours

UNASSIGNED = "unassigned"
# Pruned links retain this weight for clustering, so that an isolated cell still joins its neighbours' cluster.
_PRUNED_LINK_WEIGHT = 1e-10
# These parameters do not affect the graph, so a stored graph is reused whatever their values.
_NON_GRAPH_PARAMETERS = {"name", "overwrite", "label_key", "with_phc", "baseline", "variability", "cells"}
_NON_GRAPH_PARAMETERS |= {"root", "pseudotime_key", "lineage", "gene_sets", "tfs"}


class PrunedGraph(NamedTuple):
    """The pruned graph and its clusters. `genes` holds the dataset indices of the tested genes."""

    neighbourhoods: Neighbourhoods
    clusters: pd.Categorical
    genes: np.ndarray
    info: VaridInfo

    def to_arrays(self, data: Dataset) -> dict[str, np.ndarray]:
        # Genes are stored by id, because reordering the dataset's genes does not make a layer stale.
        return self.neighbourhoods.to_arrays() | {"genes": np.array(data.gene_ids)[self.genes]}


def load_matching_graph(
    data: Dataset, layer: Layer[VaridInfo] | None, parameters: VaridParameters
) -> PrunedGraph | None:
    """Return the graph stored in `layer` if `parameters` would build the same one, and otherwise None."""
    graph_parameters = type(parameters).model_fields.keys() - _NON_GRAPH_PARAMETERS
    if layer is None or any(layer.parameters.get(key) != getattr(parameters, key) for key in graph_parameters):
        return None
    neighbourhoods = Neighbourhoods.from_arrays(layer.arrays)
    genes = data.require_genes(layer.arrays["genes"])
    return PrunedGraph(neighbourhoods, layer.column("cluster").array[neighbourhoods.rows], genes, layer.info)


def build_graph(data: Dataset, cells: FilteredCells, parameters: VaridParameters, progress: Progress) -> PrunedGraph:
    """Find neighbours in the Pearson residual space, prune improbable links, and cluster by Louvain."""
    genes = select_genes(data, cells.rows, parameters)
    progress(0.05, "Finding components")
    counts = data.read_values(cells.rows, genes.for_graph)
    counts.data /= genes.reads_per_molecule
    depth = np.maximum(np.asarray(counts.sum(axis=1), dtype=np.float64).ravel(), 1)
    points, singular_values = compute_residual_components(
        counts,
        depth,
        seed=parameters.seed,
        progress=lambda fraction: progress(0.1 + 0.1 * fraction, "Finding components"),
    )
    points = points[:, : parameters.n_components or choose_dimension(singular_values)]
    k = min(parameters.n_neighbours, len(depth) - 1)
    neighbours = find_nearest_neighbours(
        points, k, progress=lambda fraction: progress(0.2 + 0.1 * fraction, "Finding neighbours")
    )
    is_local = parameters.background == "local"
    probabilities = assess_links(
        counts,
        neighbours.indices,
        alpha=None if parameters.infer_alpha else parameters.alpha,
        pseudocount=1 if is_local else 0,
        n_smallest=3 if is_local else 1,
        curve=None if is_local else genes.background,
        progress=lambda fraction: progress(0.3 + 0.4 * fraction, "Testing links"),
    ).compute_probabilities()
    weights = np.where(probabilities > parameters.link_threshold, probabilities, 0).astype(np.float32)
    progress(0.7, "Clustering")
    labels = cluster_louvain(
        build_directed_graph(neighbours.indices, weights + _PRUNED_LINK_WEIGHT),
        resolution=parameters.resolution,
        seed=parameters.seed,
    )
    links = build_directed_graph(neighbours.indices, weights)
    links.eliminate_zeros()
    info: VaridInfo = {
        "n_cells": len(cells.rows),
        "min_counts": cells.min_counts,
        "min_expression": genes.filtered.min_expression,
        "min_cells": genes.filtered.min_cells,
        "n_expressed_genes": len(genes.filtered.positions),
        "n_genes": len(genes.tested),
        "n_graph_genes": len(genes.for_graph),
        "reads_per_molecule": genes.reads_per_molecule,
        "n_components": points.shape[1],
        "share_pruned": 1 - links.nnz / weights.size,
        "overlap_factor": compute_overlap_factor(links),
    }
    return PrunedGraph(
        Neighbourhoods(cells.rows, links, depth, genes.baseline), _pool_singletons(labels), genes.tested, info
    )


def _pool_singletons(labels: np.ndarray) -> pd.Categorical:
    """Convert cluster codes to labels, with all single-cell clusters merged into `UNASSIGNED`."""
    is_singleton = np.bincount(labels)[labels] == 1
    clusters = to_cluster_labels(np.where(is_singleton, -1, labels))
    return clusters.add_categories(UNASSIGNED).fillna(UNASSIGNED) if is_singleton.any() else clusters

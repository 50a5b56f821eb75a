"""PCA, batch correction, clustering and UMAP for a prepared dataset."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.contract import Progress
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.labels import to_cluster_labels
from cellplasticity.dataset.representation import compute_representation, expand_to_all_cells, sample_rows
from cellplasticity.numerics.batch_correction import correct_batches, shift_by_mutual_neighbours
from cellplasticity.numerics.communities import cluster_neighbour_graph
from cellplasticity.numerics.neighbours import Neighbours, find_nearest_neighbours, interpolate_coordinates
from cellplasticity.preprocessing.umap_import import import_umap

N_NEIGHBOURS = 15
# UMAP runs on at most this many cells; the rest are interpolated from their neighbours.
MAX_UMAP_CELLS = 20_000


class EmbeddingResult(NamedTuple):
    obsm: dict[str, np.ndarray]
    clusters: pd.Categorical


def compute_embedding(
    data: Dataset, batches: np.ndarray | None, resolution: float, seed: int, progress: Progress
) -> EmbeddingResult:
    """Return X_pca, X_umap, the clusters and, if `batches` has several codes, the batch-corrected X_pca_harmony.

    Low-quality cells are excluded from the PCA fit, the clustering and the UMAP fit. Their UMAP coordinates are
    interpolated from their nearest neighbours.
    """
    progress(0.0, "Finding principal components")
    points, rows, _ = compute_representation(data, purpose="Preparing a dataset", fit_mask=~data.is_low_quality)
    arrays, passed_indices = {"X_pca": points}, np.flatnonzero(~data.is_low_quality[rows])
    if batches is not None and len(np.unique(batches[rows])) > 1:
        progress(0.2, "Aligning the batches")
        batch_codes = pd.factorize(batches[rows])[0]
        shifted_points = shift_by_mutual_neighbours(points, batch_codes, seed)
        arrays["X_pca_harmony"] = points = correct_batches(shifted_points, batch_codes, seed)
    progress(0.4, "Finding clusters")
    neighbours, codes = _find_neighbours(points[passed_indices]), np.full(data.n_cells, -1)
    codes[rows[passed_indices]] = cluster_neighbour_graph(neighbours.indices, resolution, seed)
    progress(0.6, "Drawing the UMAP")
    anchor_indices = sample_rows(passed_indices, MAX_UMAP_CELLS, codes[rows[passed_indices]], seed)
    anchor_points = points[anchor_indices]
    if len(anchor_indices) < len(passed_indices):
        neighbours = _find_neighbours(anchor_points)
    anchor_coordinates = _compute_umap(anchor_points, neighbours, seed)
    remaining_indices = np.setdiff1d(np.arange(len(rows)), anchor_indices)
    arrays["X_umap"] = umap = np.zeros((len(rows), 2), np.float32)
    umap[anchor_indices] = anchor_coordinates
    umap[remaining_indices] = interpolate_coordinates(anchor_points, anchor_coordinates, points[remaining_indices])
    obsm = {key: expand_to_all_cells(data, rows, values) for key, values in arrays.items()}
    return EmbeddingResult(obsm, to_cluster_labels(codes))


def _find_neighbours(points: np.ndarray) -> Neighbours:
    return find_nearest_neighbours(points, min(N_NEIGHBOURS, len(points)) - 1)


def _compute_umap(points: np.ndarray, neighbours: Neighbours, seed: int) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"), import_umap() as umap:
        # UMAP expects each point to be its own first neighbour.
        indices = np.column_stack([np.arange(len(points), dtype=np.int32), neighbours.indices])
        distances = np.column_stack([np.zeros(len(points)), neighbours.distances]).astype(np.float32)
        knn_options = {"precomputed_knn": (indices, distances, None), "force_approximation_algorithm": True}
        model = umap.UMAP(indices.shape[1], min_dist=0.3, n_epochs=200, init="pca", random_state=seed, **knn_options)
        return model.fit_transform(points)

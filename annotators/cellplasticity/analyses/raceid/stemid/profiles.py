"""Correlation distances between cells, computed in blocks from a sparse matrix."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.numerics.pca import iter_row_blocks
from cellplasticity.numerics.threads import map_parallel

# Distances within this tolerance are tied and the lowest index is chosen, so rounding cannot change a partition.
TIE_TOLERANCE = 1e-10
_BLOCK_WIDTH = 8_000


class CellProfiles:
    """Cells × genes values, with distance 1 − Pearson correlation. A constant row has correlation 0 with all rows."""

    def __init__(self, values: sparse.csr_matrix) -> None:
        self.values = values
        self.n_cells, self.n_genes = values.shape

    def standardise_rows(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return `rows` dense, centred and scaled to unit length, so that their dot products are correlations."""
        dense = self.values[rows].astype(np.float64).toarray()
        dense -= dense.mean(axis=1, keepdims=True)
        dense /= np.maximum(np.sqrt(np.einsum("ij,ij->i", dense, dense)), 1e-12)[:, None]
        return dense

    def compute_pairwise_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return the exactly symmetric, dense distance matrix of `rows`. The caller bounds their number."""
        profiles = self.standardise_rows(rows)
        distances = np.maximum(1 - profiles @ profiles.T, 0)
        np.fill_diagonal(distances, 0)
        return np.minimum(distances, distances.T)

    def reduce_distances(
        self,
        anchors: np.ndarray,
        reduce_block: Callable[[slice, np.ndarray], np.ndarray],
        progress: Callable[[float], None] | None = None,
    ) -> np.ndarray:
        """Concatenate `reduce_block(rows, distances)` over all row blocks.

        `distances` is rows × anchors, and `anchors` must be standardised.
        """

        def process_block(rows: slice) -> np.ndarray:
            return reduce_block(rows, 1 - self.standardise_rows(rows) @ anchors.T)

        return np.concatenate(map_parallel(process_block, self._get_row_blocks(), progress))

    def assign_to_medoids(self, medoids: np.ndarray) -> np.ndarray:
        """Return, for each cell, the index in `medoids` of the nearest one."""
        return self.reduce_distances(self.standardise_rows(medoids), lambda _, distances: find_stable_argmin(distances))

    def find_medoids(self, clusters: np.ndarray) -> np.ndarray:
        """Return each cluster's cell of minimum mean distance to the others, which is nearest to the centroid."""
        membership = encode_one_hot(clusters)
        sums = np.zeros((membership.shape[1], self.n_genes))
        for rows in self._get_row_blocks():
            sums += membership[rows].T @ self.standardise_rows(rows)
        centroids = sums / membership.getnnz(axis=0)[:, None]
        centroid_distances = self.reduce_distances(
            centroids, lambda rows, distances: distances[np.arange(len(distances)), clusters[rows]]
        )
        return np.array(
            [cells[find_stable_argmin(centroid_distances[cells])] for cells in group_cells_by_cluster(clusters)]
        )

    def _get_row_blocks(self) -> list[slice]:
        return list(iter_row_blocks(self.n_cells, max(self.n_genes, _BLOCK_WIDTH)))


def find_stable_argmin(values: np.ndarray) -> np.ndarray:
    """Return `argmin` along the last axis, treating values within `TIE_TOLERANCE` of the minimum as tied."""
    return (values <= values.min(axis=-1, keepdims=True) + TIE_TOLERANCE).argmax(axis=-1)


def group_cells_by_cluster(clusters: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each cluster, in order of cluster code."""
    return [np.flatnonzero(clusters == cluster) for cluster in range(clusters.max() + 1)]

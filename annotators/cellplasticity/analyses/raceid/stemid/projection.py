"""Embed cells in a Euclidean space, and project them onto the links between cluster medoids."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from cellplasticity.analyses.raceid.stemid.profiles import CellProfiles, group_cells_by_cluster
from cellplasticity.numerics.pca import fix_signs

_EPSILON = 1e-12


class Projection(NamedTuple):
    """Cells × clusters matrices, with NaN for a cell's own cluster and for a cell that coincides with its medoid."""

    cosines: np.ndarray
    positions: np.ndarray

    def find_best_aligned(self) -> np.ndarray:
        """Return each cell's cluster of largest absolute cosine, or −1 if all are NaN."""
        alignment = np.nan_to_num(np.abs(self.cosines), nan=-1)
        return np.where(alignment.max(axis=1) >= 0, alignment.argmax(axis=1), -1)

    def get_link_positions(self, targets: np.ndarray) -> np.ndarray:
        """Return each cell's position on the link to its target cluster, or NaN where the target is −1."""
        return np.where(targets >= 0, self.positions[np.arange(len(targets)), targets], np.nan)


def compute_classical_scaling(
    profiles: CellProfiles, landmarks: np.ndarray, progress: Callable[[float], None] | None = None
) -> np.ndarray:
    """Embed all cells by classical multidimensional scaling of `landmarks`.

    Every cell is projected onto the landmarks' principal axes from its distances to them (Gower 1968).
    """
    products = -0.5 * profiles.compute_pairwise_distances(landmarks) ** 2
    column_means = products.mean(axis=0)
    products += column_means.mean() - column_means - column_means[:, None]
    eigenvalues, eigenvectors = linalg.eigh(products, overwrite_a=True, driver="evd")
    components = np.flatnonzero(eigenvalues > 1e-9 * max(eigenvalues[-1], 1))[::-1][: profiles.n_genes]
    axes = fix_signs(eigenvectors[:, components]) / np.sqrt(eigenvalues[components])

    def project_block(_: slice, distances: np.ndarray) -> np.ndarray:
        return ((-0.5 * distances**2 - column_means) @ axes).astype(np.float32)

    return profiles.reduce_distances(profiles.standardise_rows(landmarks), project_block, progress)


def project_onto_links(points: np.ndarray, clusters: np.ndarray, medoids: np.ndarray) -> Projection:
    """Project each cell's offset from its medoid onto the link to every other medoid.

    A position is the projected length as a fraction of the link's length.
    """
    cosines, positions = (np.full((len(points), len(medoids)), np.nan, dtype=np.float32) for _ in range(2))
    for cluster, cells in enumerate(group_cells_by_cluster(clusters)):
        origin = points[medoids[cluster]]
        offsets, links = points[cells] - origin, points[medoids] - origin
        offset_lengths, link_lengths = (np.linalg.norm(vectors, axis=1) for vectors in (offsets, links))
        is_defined = np.outer(offset_lengths > 1e-6, link_lengths > 1e-6)
        projected_lengths = np.where(is_defined, offsets @ links.T, np.nan) / np.maximum(link_lengths, _EPSILON)
        cosines[cells] = projected_lengths / np.maximum(offset_lengths, _EPSILON)[:, None]
        positions[cells] = projected_lengths / np.maximum(link_lengths, _EPSILON)
    return Projection(cosines, positions)


def find_nearest_other_cluster(
    profiles: CellProfiles,
    clusters: np.ndarray,
    landmarks: np.ndarray,
    k: int,
    progress: Callable[[float], None] | None = None,
) -> np.ndarray:
    """Return the cluster of smallest mean distance among each cell's `k` nearest landmarks in other clusters."""

    def choose_clusters(rows: slice, distances: np.ndarray) -> np.ndarray:
        distances[clusters[rows, None] == clusters[landmarks]] = np.inf
        nearest = np.argpartition(distances, min(k, len(landmarks)) - 1, axis=1)[:, :k]
        neighbour_distances = np.take_along_axis(distances, nearest, axis=1)
        neighbour_clusters = clusters[landmarks][nearest]
        is_same_cluster = neighbour_clusters[:, :, None] == neighbour_clusters[:, None, :]
        means = np.where(is_same_cluster, neighbour_distances[:, None, :], 0).sum(axis=2) / is_same_cluster.sum(axis=2)
        return neighbour_clusters[np.arange(len(neighbour_clusters)), means.argmin(axis=1)]

    return profiles.reduce_distances(profiles.standardise_rows(landmarks), choose_clusters, progress)


def count_shuffled_targets(
    points: np.ndarray,
    clusters: np.ndarray,
    medoids: np.ndarray,
    n_draws: int,
    *,
    within_cells: bool = False,
    seed: int = 0,
) -> np.ndarray:
    """Count the best-aligned target cluster (columns) of `n_draws` shuffled cells from each cluster (rows).

    Shuffled cells are uniform in the bounding box of `points`. The box is reflected with its axes, so the result is
    independent of the eigenvectors' signs. With `within_cells`, as in the original programs, every coordinate is drawn
    between one cell's minimum and maximum coordinate, which does depend on the signs.
    """
    rng = np.random.default_rng(seed)
    centres = points[medoids]
    draws = 2 * rng.random((n_draws, points.shape[1]), dtype=np.float32) - 1
    # Only dot products with the medoids are needed, and all clusters share the same draws.
    if within_cells:
        low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
        products = draws @ centres.T
    else:
        low, high = points.min(axis=0), points.max(axis=0)
        # Fixing the signs makes the draws themselves sign-invariant, and not only their distribution.
        products = draws @ fix_signs(centres * (high - low) / 2).T + centres @ (high + low) / 2
    target_counts = np.zeros((len(medoids), len(medoids)))
    for cluster, cells in enumerate(group_cells_by_cluster(clusters)):
        shuffled_products = products
        if within_cells:
            source_cells = rng.choice(cells, n_draws)
            ranges, bound_sums = (high - low)[source_cells], (high + low)[source_cells]
            shuffled_products = products * ranges / 2 + bound_sums / 2 * centres.sum(axis=1)
        offsets = shuffled_products - centres @ centres[cluster]
        lengths = np.linalg.norm(centres - centres[cluster], axis=1)
        alignment = np.abs(offsets - offsets[:, [cluster]]) / np.where(lengths > 1e-6, lengths, np.inf)
        target_counts[cluster] = np.bincount(alignment.argmax(axis=1), minlength=len(medoids))
    return target_counts

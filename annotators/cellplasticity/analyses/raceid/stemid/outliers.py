"""Detect cells that are outliers under their cluster's negative binomial, and group them into new clusters."""

from collections.abc import Callable

import numpy as np
from scipy import sparse, special

from cellplasticity.analyses.raceid.stemid.profiles import CellProfiles, group_cells_by_cluster
from cellplasticity.analyses.raceid.variance_curve import VarianceCurve
from cellplasticity.numerics.pca import iter_row_blocks
from cellplasticity.numerics.threads import map_parallel

_TESTED_COUNT_THRESHOLD = 5
_MERGE_QUANTILE = 0.95
_MAX_CELLS_FOR_QUANTILE = 500
_MAX_TABULATED_COUNTS = 32


def compute_outlier_probabilities(
    counts: sparse.csr_matrix,
    clusters: np.ndarray,
    curve: VarianceCurve,
    pseudocount: float = 0.0,
    progress: Callable[[float], None] | None = None,
) -> np.ndarray:
    """Return each cell's second smallest tail probability over genes, after Benjamini-Hochberg adjustment.

    It is 0.5 in clusters with fewer than two cells or fewer than two tested genes.
    """
    probabilities = np.full(len(clusters), 0.5)

    def score_cluster(cells: np.ndarray) -> None:
        block = counts[cells]
        genes = np.unique(block.indices[block.data + pseudocount > _TESTED_COUNT_THRESHOLD])
        if len(cells) > 1 and len(genes) > 1:
            probabilities[cells] = _compute_second_smallest_p(block[:, genes], curve, pseudocount)

    map_parallel(score_cluster, group_cells_by_cluster(clusters), progress)
    return probabilities


def compute_merge_distance(
    profiles: CellProfiles, clusters: np.ndarray, is_outlier: np.ndarray, seed: int = 0
) -> float:
    """Return the 95th percentile of within-cluster distances between cells that are not outliers."""
    rng = np.random.default_rng(seed)
    samples = (rng.permutation(cells[~is_outlier[cells]]) for cells in group_cells_by_cluster(clusters))
    distances = np.concatenate(
        [profiles.compute_pairwise_distances(cells[:_MAX_CELLS_FOR_QUANTILE]).ravel() for cells in samples]
    )
    return float(np.quantile(distances[distances > 0], _MERGE_QUANTILE)) if distances.any() else 0.0


def group_outliers(distances: np.ndarray, merge_distance: float, *, all_pairs: bool) -> list[np.ndarray]:
    """Partition outliers into groups of cells within `merge_distance` of each other, closest pair first.

    With `all_pairs` (the 2016 rule), a cell must be within that distance of every member accepted so far. Otherwise it
    must be within that distance of most of the first cell's neighbours.
    """
    groups, remaining = [], np.arange(len(distances))
    while len(remaining):
        off_diagonal = distances[np.ix_(remaining, remaining)] + np.diag(np.full(len(remaining), np.inf))
        remaining = remaining[np.argsort(off_diagonal.min(axis=1), kind="stable")]
        candidates = remaining[(distances[remaining[0], remaining] < merge_distance) | (remaining == remaining[0])]
        is_close = (distances[np.ix_(candidates, candidates)] < merge_distance) | np.eye(len(candidates), dtype=bool)
        is_accepted = is_close.mean(axis=1) > 0.5
        if all_pairs:
            for index in range(len(candidates)):
                is_accepted[index] = is_close[index, :index][is_accepted[:index]].all()
        groups.append(candidates[is_accepted])
        remaining = remaining[~np.isin(remaining, groups[-1])]
    return groups


def add_outlier_clusters(profiles: CellProfiles, clusters: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Make each of `groups` a new cluster, then reassign all cells once to the nearest medoid."""
    clusters = clusters.copy()
    for cluster, cells in enumerate(groups, start=clusters.max() + 1):
        clusters[cells] = cluster
    medoids = profiles.find_medoids(np.unique(clusters, return_inverse=True)[1])
    return np.unique(profiles.assign_to_medoids(medoids), return_inverse=True)[1]


def _compute_second_smallest_p(counts: sparse.csr_matrix, curve: VarianceCurve, pseudocount: float) -> np.ndarray:
    n_cells, n_genes = counts.shape
    mean = np.bincount(counts.indices, counts.data, n_genes) / n_cells + pseudocount
    size = curve.predict_size(mean)

    def compute_tail_probabilities(count: np.ndarray, gene: np.ndarray) -> np.ndarray:
        cdf = special.betainc(size[gene], count + 1, size[gene] / (size[gene] + mean[gene]))
        return np.nan_to_num(np.minimum(cdf, 1 - cdf), nan=1)

    # Tabulate small counts, which recur. More cells justify a larger table.
    n_tabulated = np.clip(n_cells // 16, 3, _MAX_TABULATED_COUNTS)
    lookup_table = compute_tail_probabilities(np.arange(n_tabulated)[:, None], np.arange(n_genes))
    block_results = []
    for rows in iter_row_blocks(n_cells, 4 * n_genes):
        rounded_counts = np.rint(counts[rows].toarray() + pseudocount).astype(np.int64)
        p = np.take_along_axis(lookup_table, np.minimum(rounded_counts, n_tabulated - 1), axis=0)
        untabulated = np.nonzero(rounded_counts >= n_tabulated)
        p[untabulated] = compute_tail_probabilities(rounded_counts[untabulated], untabulated[1])
        p.sort(axis=1)
        block_results.append((p[:, 1:] * (n_genes / np.arange(2, n_genes + 1))).min(axis=1))
    return np.concatenate(block_results)

"""Test links between clusters for enrichment in cells, and score how evenly the cells cover each link."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from cellplasticity.numerics.stats import adjust_benjamini_hochberg

PUBLISHED_THRESHOLD = 0.01
_N_OCCUPANCY_BINS = 10


class LinkEnrichment(NamedTuple):
    """Expected cell counts and one-sided p-values. Each is source clusters × target clusters."""

    expected: np.ndarray
    p_enriched: np.ndarray
    p_depleted: np.ndarray

    @property
    def p_adjusted(self) -> np.ndarray:
        """`p_enriched` after Benjamini-Hochberg adjustment over both directions of all pairs."""
        return adjust_benjamini_hochberg(np.where(np.eye(len(self.expected), dtype=bool), np.nan, self.p_enriched))


def count_links(clusters: np.ndarray, targets: np.ndarray, n_clusters: int) -> np.ndarray:
    """Count the cells of each cluster (rows) by target cluster (columns). A target of −1 is not counted."""
    pairs = (clusters * n_clusters + targets)[targets >= 0]
    return np.bincount(pairs, minlength=n_clusters**2).reshape(n_clusters, n_clusters)


def compute_binomial_enrichment(counts: np.ndarray) -> LinkEnrichment:
    """Test `counts` against a null in which target clusters are drawn in proportion to their sizes."""
    sizes = 1 + counts.sum(axis=1, keepdims=True)
    probabilities = sizes.T / (sizes.sum() - sizes)
    np.fill_diagonal(probabilities, 0)
    return LinkEnrichment(
        sizes * probabilities,
        special.bdtrc(counts - 1, sizes, probabilities),
        special.bdtr(counts, sizes, probabilities),
    )


def compute_shuffle_enrichment(counts: np.ndarray, shuffled_counts: np.ndarray, sizes: np.ndarray) -> LinkEnrichment:
    """Test `counts` against the target frequencies in `shuffled_counts`.

    The beta-binomial distribution accounts for the finite number of shuffled cells.
    """
    expected, p_enriched, p_depleted = (np.empty(counts.shape) for _ in range(3))
    columns = np.arange(len(counts))
    for cluster, size in enumerate(sizes):
        successes, failures = shuffled_counts[cluster], shuffled_counts[cluster].sum() - shuffled_counts[cluster]
        pmf = stats.betabinom.pmf(np.arange(size + 1)[:, None], size, successes + 0.5, failures + 0.5)
        expected[cluster] = size * successes / (successes + failures)
        p_enriched[cluster] = np.cumsum(pmf[::-1], axis=0)[size - counts[cluster], columns]
        p_depleted[cluster] = np.cumsum(pmf, axis=0)[counts[cluster], columns]
    return LinkEnrichment(expected, np.minimum(p_enriched, 1), np.minimum(p_depleted, 1))


def collect_link_positions(
    clusters: np.ndarray, targets: np.ndarray, positions: np.ndarray, a: int, b: int
) -> np.ndarray:
    """Return the positions of the link's cells, from 0 at the medoid of `a` to 1 at that of `b`, both included."""
    is_forward, is_backward = (clusters == a) & (targets == b), (clusters == b) & (targets == a)
    return np.concatenate([[0, 1], positions[is_forward], 1 - positions[is_backward]])


def compute_largest_gap_score(positions: np.ndarray) -> float:
    """Return StemID's link score: 1 minus the largest gap between `positions`."""
    return float(1 - np.diff(np.sort(np.clip(positions, 0, 1))).max())


def compute_occupancy_score(positions: np.ndarray) -> float:
    """Return StemID2's link score: the fraction of the link's ten bins that contain a cell."""
    interior_positions = positions[(positions > 0) & (positions <= 1)]
    return len(np.unique(np.ceil(interior_positions * _N_OCCUPANCY_BINS))) / _N_OCCUPANCY_BINS

"""Local direction of change of each cell, estimated from its neighbours. The loss uses it as a weak prior on drift."""

import numpy as np
from scipy import sparse

SMOOTHING_STEPS = 20


def compute_smoothed_time(graph: sparse.csr_matrix, days: np.ndarray) -> np.ndarray:
    """Return a root-free pseudotime: the mean time point index at the end of a short random walk from each cell.

    `days` holds each cell's time point index, or −1 if unknown. Time points are weighted equally, regardless of their
    cell counts. The result is NaN where the walk reaches no cell with a known time.
    """
    transition_matrix = _normalise_rows(graph)
    weights = (days >= 0) / np.bincount(days + 1)[days + 1]
    sums = np.column_stack([days * weights, weights])
    for _ in range(SMOOTHING_STEPS):
        sums = transition_matrix @ sums
    with np.errstate(invalid="ignore"):
        return sums[:, 0] / sums[:, 1]


def select_forward_edges(graph: sparse.csr_matrix, pseudotime: np.ndarray) -> sparse.csr_matrix:
    """Return `graph` with only the edges along which `pseudotime` increases."""
    edges = graph.tocoo()
    is_forward = pseudotime[edges.col] > pseudotime[edges.row]
    return sparse.csr_matrix(
        (edges.data[is_forward], (edges.row[is_forward], edges.col[is_forward])), shape=graph.shape
    )


def compute_expected_change(transitions: sparse.csr_matrix, states: np.ndarray) -> np.ndarray:
    """Return Σⱼ wᵢⱼ(xⱼ − xᵢ) / Σⱼ wᵢⱼ for each cell i, or zero where its row of `transitions` is empty."""
    transition_matrix = _normalise_rows(transitions)
    return transition_matrix @ states - np.asarray(transition_matrix.sum(axis=1)) * states


def _normalise_rows(weights: sparse.csr_matrix) -> sparse.csr_matrix:
    totals = np.asarray(weights.sum(axis=1), dtype=np.float64).ravel()
    return sparse.diags(1 / np.where(totals > 0, totals, 1)) @ weights

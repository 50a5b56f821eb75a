"""False discovery rates across neighbourhoods, weighted so that overlapping neighbourhoods count less."""

import numpy as np
from scipy import sparse

from cellplasticity.numerics.stats import adjust_benjamini_hochberg

_BLOCK_ENTRIES = 1_000_000


def count_shared_cells(members: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return the neighbourhoods × neighbourhoods counts of shared cells."""
    counts = members.astype(np.float32)
    return (counts.T @ counts).tocsr()


def compute_weighted_fdr(p_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Apply Benjamini and Hochberg's (1997) weighted step-up along the last axis. NaN is excluded and stays NaN."""
    order = np.argsort(p_values, axis=-1)
    sorted_p_values = np.take_along_axis(p_values, order, axis=-1)
    sorted_weights = np.take_along_axis(np.where(np.isnan(p_values), 0, weights), order, axis=-1)
    cumulative_weights = sorted_weights.cumsum(axis=-1, dtype=float)
    with np.errstate(invalid="ignore"):
        scaled_p_values = sorted_p_values * cumulative_weights[..., -1:] / cumulative_weights
        rates = np.fmin.accumulate(scaled_p_values[..., ::-1], axis=-1)[..., ::-1]
    result = np.empty(p_values.shape)
    np.put_along_axis(result, order, np.minimum(rates, 1), axis=-1)
    return result


def compute_neighbourhood_fdr(p_values: np.ndarray, shared_cells: sparse.csr_matrix) -> np.ndarray:
    """Apply miloDE's correction to neighbourhoods × genes `p_values`, per gene over its tested neighbourhoods."""
    result = np.empty(p_values.shape)
    step = max(_BLOCK_ENTRIES // len(p_values), 1)
    for start in range(0, p_values.shape[1], step):
        block = p_values[:, start : start + step]
        total_overlap = shared_cells @ np.isfinite(block).astype(np.float32)
        result[:, start : start + step] = compute_weighted_fdr(block.T.copy(), 1 / np.maximum(total_overlap.T, 1)).T
    return result


def compute_global_fdr(p_values: np.ndarray, level: float) -> np.ndarray:
    """Apply Benjamini–Hochberg over all `p_values`. Those above `level` cannot pass, and get 1 without sorting."""
    adjusted, candidates = np.ones(len(p_values)), np.flatnonzero(p_values <= level)
    if len(candidates):
        adjusted[candidates] = np.minimum(
            adjust_benjamini_hochberg(p_values[candidates]) * len(p_values) / len(candidates), 1
        )
    return adjusted


def compute_overlap_weights(shared_cells: sparse.csr_matrix) -> np.ndarray:
    """Return Milo's graph-overlap weights, which unlike miloDE's exclude a neighbourhood's overlap with itself."""
    return 1 / np.maximum(shared_cells @ np.ones(shared_cells.shape[0]) - shared_cells.diagonal(), 1)

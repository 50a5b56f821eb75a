"""Pearson residuals of counts, and the low-dimensional space in which VarID finds neighbours."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from cellplasticity.analyses.raceid.elbow import find_plateau_indices
from cellplasticity.numerics.pca import Matrix, compute_leading_eigenpairs, iter_row_blocks
from cellplasticity.numerics.threads import map_parallel

# The negative binomial's size parameter.
_THETA = 10
_MAX_COMPONENTS = 100
_MIN_COMPONENTS = 15
_MAX_FITTED_CELLS = 30_000


def estimate_gene_rates(counts: Matrix, depth: np.ndarray) -> np.ndarray:
    """Return each gene's expected count per unit of `depth`."""
    totals = sum(np.rint(counts[rows]).sum(axis=0, dtype=np.float64) for rows in iter_row_blocks(*counts.shape))
    return (np.ravel(totals) + 0.1) / depth.sum()


def compute_pearson_residuals(counts: np.ndarray, depth: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return dense cells × genes residuals, in the dtype of `counts`."""
    expected = np.outer(depth.astype(counts.dtype), rates.astype(counts.dtype))
    return (counts - expected) / np.sqrt(expected + expected**2 / _THETA)


def compute_residual_components(
    counts: sparse.csr_matrix, depth: np.ndarray, *, seed: int = 0, progress: Callable[[float], None] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (cell coordinates, singular values) from a truncated SVD of the uncentred Pearson residuals."""
    n_cells, n_genes = counts.shape
    rates = estimate_gene_rates(counts, depth)

    def compute_residuals(rows: slice | np.ndarray) -> np.ndarray:
        return compute_pearson_residuals(counts[rows].toarray(), depth[rows], rates)

    if n_cells < n_genes:
        residual_matrix = compute_residuals(slice(None)).astype(np.float64)
        eigenvalues, left_vectors = compute_leading_eigenpairs(residual_matrix @ residual_matrix.T, _MAX_COMPONENTS)
        return left_vectors * np.sqrt(eigenvalues), np.sqrt(eigenvalues)

    fit_rows = np.sort(np.random.default_rng(seed).permutation(n_cells)[:_MAX_FITTED_CELLS])
    gram_matrix = np.zeros((n_genes, n_genes))
    for rows in iter_row_blocks(len(fit_rows), n_genes):
        block = compute_residuals(fit_rows[rows])
        gram_matrix += block.T @ block
    eigenvalues, right_vectors = compute_leading_eigenpairs(gram_matrix, _MAX_COMPONENTS)
    right_vectors = right_vectors.astype(counts.dtype)
    blocks = map_parallel(
        lambda rows: compute_residuals(rows) @ right_vectors, iter_row_blocks(n_cells, n_genes), progress
    )
    return np.vstack(blocks), np.sqrt(eigenvalues)


def choose_dimension(singular_values: np.ndarray) -> int:
    """Return the number of components at which the smoothed singular values reach a sustained plateau."""
    n = len(singular_values)
    smoothed_values = np.convolve(singular_values, np.ones(3))[:n] / np.minimum(np.arange(1, n + 1), 3)
    plateau = find_plateau_indices(smoothed_values)
    sustained_plateau = plateau[:-1][np.diff(plateau) <= 3]
    return int(min(max(sustained_plateau[0] + 1, _MIN_COMPONENTS), n)) if len(sustained_plateau) else n

"""Variable genes and principal components of a cells × genes matrix, sparse or dense, read in blocks of rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from cellplasticity.numerics.csr import compress_rows, get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel

type Matrix = np.ndarray | sparse.csr_matrix

_BLOCK_ENTRIES = 8_000_000
_MEAN_BINS = 20
# Lanczos is faster than the dense solver from this ratio of dimensions to eigenpairs. Both converge to rounding error.
_MIN_LANCZOS_RATIO = 20


@dataclass(frozen=True)
class PrincipalComponents:
    """`scores` is `((matrix[:, genes] - mean) / scale) @ loadings`."""

    scores: np.ndarray
    loadings: np.ndarray
    variance: np.ndarray
    genes: np.ndarray
    mean: np.ndarray
    scale: np.ndarray


def compute_gene_moments(matrix: Matrix, *, unlog: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return each gene's mean and unbiased variance; with `unlog`, those of `expm1(matrix)`."""
    to_csr = compress_rows if isinstance(matrix, np.ndarray) else sparse.csr_matrix
    blocks = (to_csr(matrix[rows]) for rows in iter_row_blocks(*matrix.shape))
    return accumulate_gene_moments(blocks, matrix.shape, unlog=unlog)


def accumulate_gene_moments(
    blocks: Iterable[sparse.csr_matrix], shape: tuple[int, ...], *, unlog: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Like `compute_gene_moments`, for the row `blocks` of a matrix of `shape`."""
    n_cells, sums = shape[0], np.zeros((shape[1], 2))
    for block in blocks:
        sums += _sum_values_and_squares(*get_csr_arrays(block)[1:], shape[1], unlog)
    total, squares = sums.T
    mean = total / n_cells
    squared_deviations = squares - n_cells * mean**2
    # For a constant gene the remainder is rounding error.
    squared_deviations[squared_deviations <= 1e-12 * squares] = 0
    return mean, squared_deviations / max(n_cells - 1, 1)


@compile_kernel()
def _sum_values_and_squares(columns: np.ndarray, data: np.ndarray, n_columns: int, unlog: bool) -> np.ndarray:
    sums = np.zeros((n_columns, 2))
    for entry, column in enumerate(columns):
        value = np.expm1(np.float64(data[entry])) if unlog else np.float64(data[entry])
        sums[column, 0] += value
        sums[column, 1] += value * value
    return sums


def select_variable_genes(log_normalised: Matrix, n_genes: int = 2000) -> np.ndarray:
    """Return the sorted indices of the `n_genes` non-constant genes of highest normalised dispersion, as in Seurat."""
    mean, variance = compute_gene_moments(log_normalised, unlog=True)
    candidates = np.flatnonzero((variance > 0) & (mean > 0))
    if len(candidates) <= n_genes:
        return candidates
    log_mean, dispersion = np.log1p(mean[candidates]), np.log(variance[candidates] / mean[candidates])
    bins = np.digitize(log_mean, np.linspace(log_mean.min(), log_mean.max(), _MEAN_BINS + 1)[1:-1], right=True)
    z_scores = np.ones(len(candidates))  # A gene alone in its bin gets a z-score of 1.
    for in_bin in (bins == bin_index for bin_index in np.unique(bins)):
        if np.ptp(dispersion[in_bin]) > 0:
            z_scores[in_bin] = (dispersion[in_bin] - dispersion[in_bin].mean()) / dispersion[in_bin].std(ddof=1)
    return np.sort(candidates[np.argsort(-z_scores, kind="stable")[:n_genes]])


def compute_pca(
    matrix: Matrix, n_components: int = 50, *, genes: np.ndarray | None = None, scale: bool = False
) -> PrincipalComponents:
    """Compute the exact PCA of the columns `genes` (by default all; a few thousand at most), z-scored if `scale`.

    The result is deterministic, and each component's largest loading is positive. If the matrix's rank is below
    `n_components`, fewer components are returned.
    """
    matrix, genes = (matrix, np.arange(matrix.shape[1])) if genes is None else (matrix[:, genes], np.asarray(genes))
    n_cells = matrix.shape[0]
    mean, variance = compute_gene_moments(matrix)
    divisor = np.sqrt(np.where(variance > 0, variance, 1)) if scale else np.ones(len(genes))
    row_blocks = list(iter_row_blocks(n_cells, len(genes)))
    buffer = np.empty((min(row_blocks[0].stop, n_cells), len(genes)), np.float32)

    def iter_centred_blocks() -> Iterator[np.ndarray]:
        """Yield each block in `buffer`, since filling newly allocated memory takes several times as long."""
        for rows in row_blocks:
            values = matrix[rows].astype(np.float32, copy=False)
            block = buffer[: values.shape[0]]
            dense_values = values if isinstance(values, np.ndarray) else values.toarray(out=block)
            np.subtract(dense_values, mean.astype(np.float32), out=block)
            if scale:
                block /= divisor.astype(np.float32)
            yield block

    if n_cells < len(genes):
        centred = np.vstack([block.copy() for block in iter_centred_blocks()])
        eigenvalues, left_vectors = compute_leading_eigenpairs(centred @ centred.T, n_components)
        loadings = centred.T @ left_vectors / np.sqrt(eigenvalues)
    else:
        scatter = np.zeros((len(genes), len(genes)), np.float32)
        for block in iter_centred_blocks():
            scatter += block.T @ block
        eigenvalues, loadings = compute_leading_eigenpairs(scatter, n_components)
    loadings = fix_signs(loadings).astype(np.float32)
    scores = np.vstack([block @ loadings for block in iter_centred_blocks()])
    return PrincipalComponents(scores, loadings, eigenvalues / max(n_cells - 1, 1), genes, mean, divisor)


def fix_signs(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` with each column's sign chosen so that its entry of largest magnitude is positive."""
    return vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])


def compute_leading_eigenpairs(scatter: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `max_count` non-zero eigenpairs of the symmetric `scatter`, descending. It may be overwritten."""
    size = len(scatter)
    if size >= _MIN_LANCZOS_RATIO * max_count and scatter.trace() > 0:
        start = np.random.default_rng(0).normal(size=size).astype(scatter.dtype)
        values, vectors = sparse.linalg.eigsh(scatter, max_count, which="LA", v0=start)
    else:
        values, vectors = linalg.eigh(scatter, subset_by_index=(max(size - max_count, 0), size - 1), overwrite_a=True)
    nonzero_indices = np.flatnonzero(values > 1e-6 * max(values[-1], 0))[::-1]
    return values[nonzero_indices], vectors[:, nonzero_indices]


def iter_row_blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    step = max(_BLOCK_ENTRIES // max(n_columns, 1), 1)
    return (slice(start, start + step) for start in range(0, n_rows, step))

"""Gene variance within each cell's neighbourhood: the cell and its neighbours in the pruned graph."""

import numpy as np
from scipy import sparse

from cellplasticity.analyses.raceid.variance_curve import VarianceCurve
from cellplasticity.numerics.jit import compile_kernel


def compute_local_moments(values: np.ndarray, links: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the neighbourhood mean and variance of dense cells × genes `values`. An isolated cell has variance 0."""
    return _accumulate_moments(np.ascontiguousarray(values, dtype=np.float32), links.indptr, links.indices)


def compute_corrected_variance(mean: np.ndarray, variance: np.ndarray, baseline: VarianceCurve) -> np.ndarray:
    """Return `variance` divided by the baseline's variance at the same mean, or 0 where `variance` is 0."""
    cast_baseline = baseline._replace(coefficients=baseline.coefficients.astype(mean.dtype))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(variance > 0, variance / cast_baseline.predict_variance(np.maximum(mean, 1e-6)), 0)


def compute_overlap_factor(links: sparse.csr_matrix) -> float:
    """Return the factor by which overlapping neighbourhoods inflate the variance of a sum of local statistics."""
    sizes = 1 + np.diff(links.indptr)
    influence = 1 / sizes + np.bincount(links.indices, np.repeat(1 / sizes, sizes - 1), len(sizes))
    return float(np.square(influence).sum() / (1 / sizes).sum())


@compile_kernel()
def _accumulate_moments(values: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n_cells, n_genes = values.shape
    mean, variance = np.empty_like(values), np.empty_like(values)
    sums, squares = np.empty(n_genes), np.empty(n_genes)
    for cell in range(n_cells):
        for gene in range(n_genes):
            sums[gene] = values[cell, gene]
            squares[gene] = sums[gene] ** 2
        for link in range(indptr[cell], indptr[cell + 1]):
            neighbour = values[indices[link]]
            for gene in range(n_genes):
                value = np.float64(neighbour[gene])
                sums[gene] += value
                squares[gene] += value * value
        size = 1 + indptr[cell + 1] - indptr[cell]
        mean_scale, variance_scale = 1 / size, 1 / max(size * (size - 1), 1)
        for gene in range(n_genes):
            variance_numerator = size * squares[gene] - sums[gene] ** 2
            mean[cell, gene] = sums[gene] * mean_scale
            variance[cell, gene] = (
                variance_numerator * variance_scale if variance_numerator > 1e-12 * squares[gene] else 0
            )
    return mean, variance

"""Normalisation, count recovery and thinning of the classifiers' input."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cellplasticity.dataset.matrix_scale import MatrixKind
from cellplasticity.models.classifier import Cells, Scale
from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.log_transform import compute_scaled_log1p
from cellplasticity.numerics.thinning import thin_counts

MIN_RECOVERED_FRACTION = 0.99


def compute_target_depth(cells: Cells, scale: Scale) -> float:
    """Return the library size that cells are normalised to, or 0 for scaled values, which are not normalised.

    It is the median library size. For amplified reads, in which a gene is either high or absent, it is multiplied by
    the median non-zero value, which weights a gene's detection over its noisy level.
    """
    if scale == "scaled":
        return 0.0
    values = cells.values
    median_value = float(np.median(values.data[:: values.nnz // 100_000 + 1]))
    is_amplified = median_value >= 10 and values.nnz < 0.9 * values.shape[0] * values.shape[1]
    return float(np.median(cells.totals)) * (median_value if is_amplified else 1.0)


def normalise_totals(cells: Cells, depth: float) -> sparse.csr_matrix:
    """Return the values per `depth` molecules."""
    factors = (depth / cells.totals).astype(np.float32)
    return cells.build_matrix(cells.values.data * np.repeat(factors, np.diff(cells.values.indptr)))


def normalise_log1p(cells: Cells, depth: float) -> sparse.csr_matrix:
    """Return log1p of the values per `depth` molecules, or the unchanged values if `depth` is 0."""
    if not depth:
        return cells.values
    if depth in cells.log_cache:
        return cells.log_cache[depth]
    return compute_scaled_log1p(cells.values, depth / cells.totals)


def with_cached_log1p(cells: Cells, depth: float) -> Cells:
    """Return a copy of `cells` for which `normalise_log1p` at `depth` returns one shared matrix."""
    cached_cells = replace(cells)
    cached_cells.log_cache[depth] = normalise_log1p(cells, depth)
    return cached_cells


@compile_kernel()
def _recover_rows(indptr: np.ndarray, data: np.ndarray) -> np.ndarray:
    recovered = np.ones(len(indptr) - 1, np.bool_)
    for row in np.flatnonzero(np.diff(indptr)):
        values = data[indptr[row] : indptr[row + 1]]
        multiples = values / values.min()
        # In larger multiples, rounding error hides whether they are integers.
        small_multiples = multiples[multiples < 20]
        recovered[row] = (
            len(small_multiples) >= min(5, len(values))
            and np.abs(small_multiples - np.rint(small_multiples)).max() < 0.05
        )
        if recovered[row]:
            values[:] = np.rint(multiples)
    return recovered


def recover_counts(values: sparse.csr_matrix) -> np.ndarray:
    """Convert rows to counts in place if they are integer multiples of their minimum. Return a mask of those rows."""
    return _recover_rows(values.indptr, values.data)


@compile_kernel()
def _add_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    squared: bool,
    sums: np.ndarray,
) -> None:
    for row in rows:
        type_sums = sums[labels[row]]
        for entry in range(indptr[row], indptr[row + 1]):
            type_sums[indices[entry]] += data[entry] * data[entry] if squared else data[entry]


def compute_type_means(
    values: sparse.csr_matrix, labels: np.ndarray, n_types: int, rows: np.ndarray, *, squared: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return (means, sizes) over `rows`. `means` is types × genes, zero for an absent type, of squares if `squared`."""
    sums = np.zeros((n_types, values.shape[1]))
    _add_rows(*get_csr_arrays(values), rows, labels, squared, sums)
    sizes = np.bincount(labels[rows], minlength=n_types)
    sums /= np.maximum(sizes, 1)[:, None]
    return sums, sizes


def compute_non_negative_logs(cells: Cells, depth: float, gene_minima: np.ndarray) -> sparse.csr_matrix:
    """Return log-normalised values or, if `depth` is 0, scaled values minus `gene_minima`, the images of zero."""
    if depth:
        return normalise_log1p(cells, depth)
    return cells.build_matrix(np.maximum(cells.values.data - gene_minima[cells.values.indices], 0))


def thin_cells(
    cells: Cells, fraction: float | np.ndarray, keys: np.ndarray, gene_keys: np.ndarray | None, salt: int
) -> Cells:
    """Subsample the molecules to `fraction`. Draws depend only on the cell `keys`, `gene_keys` and `salt`."""
    return cells.with_counts(thin_counts(cells.values, fraction, keys, salt, gene_keys, keep_zeros=True).data)


def try_recover_counts(values: sparse.csr_matrix, kind: MatrixKind) -> bool:
    """Return whether `values` can be thinned: they are counts, or nearly all rows were converted to counts in place."""
    return kind == "counts" or bool(recover_counts(values).mean() > MIN_RECOVERED_FRACTION)

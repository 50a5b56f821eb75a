"""Access to the arrays of a CSR matrix, and reductions over them."""

from copy import copy

import numpy as np
from scipy import sparse

from cellplasticity.numerics.jit import compile_kernel


def view_read_only(array: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """Return `array` as a contiguous, read-only array of `dtype`. It is copied only if that needs a conversion."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def get_csr_arrays(values: sparse.csr_matrix, dtype: type | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return read-only (indptr, indices, data), so that a kernel is compiled once for all matrices of a dtype.

    The indices are unsigned, which spares kernels a negative-index check. `data` is converted to `dtype`, if set.
    """
    indices = view_read_only(values.indices, np.int32).view(np.uint32)
    return view_read_only(values.indptr, np.uint64), indices, view_read_only(values.data, dtype)


def build_csr(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_columns: int) -> sparse.csr_matrix:
    """Return a matrix that holds `data` and the int32 `indices` themselves. SciPy's constructor copies small views."""
    values = sparse.csr_matrix((len(indptr) - 1, n_columns), dtype=data.dtype)
    values.data, values.indices, values.indptr = data, indices, indptr.astype(np.int32)
    return values


def compress_rows(dense: np.ndarray) -> sparse.csr_matrix:
    """Return `sparse.csr_matrix(dense)`, in a fifth of the time: SciPy converts through two-dimensional coordinates."""
    (n_rows, n_columns), entries = dense.shape, np.flatnonzero(dense != 0)
    indptr = np.searchsorted(entries, np.arange(n_rows + 1) * n_columns)
    return build_csr(dense.ravel()[entries], (entries % max(n_columns, 1)).astype(np.int32), indptr, n_columns)


def replace_data(values: sparse.csr_matrix, data: np.ndarray) -> sparse.csr_matrix:
    """Return a matrix with the entries `data`, which shares the index arrays of `values`."""
    values = copy(values)
    values.data = data
    return values


def compute_row_totals(values: sparse.csr_matrix) -> np.ndarray:
    """Return each row's sum in float64. SciPy would first convert all entries."""
    indptr, _, data = get_csr_arrays(values)
    return _sum_rows(indptr, data)


def is_canonical_and_positive(values: sparse.csr_matrix) -> bool:
    """Return whether each row's indices ascend strictly, and every stored value is positive and finite."""
    return _is_canonical_and_positive(*get_csr_arrays(values))


@compile_kernel(fastmath={"reassoc"})
def _sum_values(values: np.ndarray) -> float:
    """Return the float64 sum, in vector lanes. Its rounding depends on `values` alone."""
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@compile_kernel()
def _sum_rows(indptr: np.ndarray, data: np.ndarray) -> np.ndarray:
    totals = np.empty(len(indptr) - 1)
    for row in range(len(totals)):
        totals[row] = _sum_values(data[indptr[row] : indptr[row + 1]])
    return totals


@compile_kernel()
def _is_canonical_and_positive(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray) -> bool:
    for row in range(len(indptr) - 1):
        columns, values = indices[indptr[row] : indptr[row + 1]], data[indptr[row] : indptr[row + 1]]
        # Loops without an early exit are vectorised.
        is_valid = True
        for entry in range(len(values)):
            is_valid &= (values[entry] > 0) & (values[entry] < np.float32(np.inf))
        for entry in range(1, len(columns)):
            is_valid &= columns[entry] > columns[entry - 1]
        if not is_valid:
            return False
    return True

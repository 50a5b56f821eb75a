"""The log transform of a sparse matrix's scaled rows."""

import numpy as np
from scipy import sparse

from cellplasticity.numerics.csr import get_csr_arrays, replace_data
from cellplasticity.numerics.jit import compile_kernel

_CACHE_SIZE = 64


def compute_scaled_log1p(values: sparse.csr_matrix, factors: np.ndarray) -> sparse.csr_matrix:
    """Return log1p of each row times its entry of `factors`. The result shares the index arrays of `values`."""
    (indptr, _, data), logs = get_csr_arrays(values), np.empty_like(values.data)
    _log_rows(indptr, data, factors.astype(np.float32), logs)
    return replace_data(values, logs)


@compile_kernel()
def _log_rows(indptr: np.ndarray, data: np.ndarray, factors: np.ndarray, logs: np.ndarray) -> None:
    """Rows have few distinct values, so each row's results are cached."""
    cached_logs = np.zeros(_CACHE_SIZE, data.dtype)
    cached_values = np.zeros(_CACHE_SIZE, data.dtype)
    for row, factor in enumerate(factors):
        for slot in range(_CACHE_SIZE):
            cached_values[slot], cached_logs[slot] = 0, 0
        for entry in range(indptr[row], indptr[row + 1]):
            value = data[entry]
            index = (np.float32(value).view(np.uint32) >> np.uint32(20)) & np.uint32(_CACHE_SIZE - 1)
            if cached_values[index] != value:
                cached_values[index], cached_logs[index] = value, np.log1p(value * factor)
            logs[entry] = cached_logs[index]

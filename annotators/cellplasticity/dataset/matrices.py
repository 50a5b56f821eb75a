"""Expression matrices in any layout, in memory or in HDF5, read as float32 CSR rows."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import h5py
import numpy as np
from scipy import sparse

from cellplasticity.io.filesystem.hdf5 import open_for_slicing
from cellplasticity.numerics.csr import build_csr, compress_rows, view_read_only

# The number of stored values per chunk, and per pass when reading rows from a column-major matrix.
VALUES_PER_CHUNK = 2_500_000
VALUES_PER_PASS = 50_000_000
# Reading through a gap of this many values costs about as much as starting a separate read.
MAX_GAP_VALUES = 20_000
# `read_direct` saves a copy, but its overhead is that of copying about this many values.
_MIN_DIRECT_READ_VALUES = 200_000

Opener = Callable[[], AbstractContextManager[Any]]


class Matrix(Protocol):
    shape: tuple[int, int]
    n_stored: int

    def iter_row_blocks(self, rows: np.ndarray) -> Iterator[sparse.csr_matrix]:
        """Yield the ascending `rows` in consecutive blocks. Their data and indices may be read-only."""

    def read_columns(self, columns: np.ndarray) -> sparse.csc_matrix:
        """Return all rows of the ascending `columns`."""


def open_matrix(opener: Opener) -> Matrix:
    """Return a `Matrix` for the object that `opener` yields: an array, a SciPy matrix, or the HDF5 form of either."""
    with opener() as stored:
        if sparse.issparse(stored):
            return InMemorySparseMatrix(stored.tocsr())
        if not isinstance(stored, h5py.Group):
            return DenseMatrix(opener, stored.shape)
        layout = str(stored.attrs.get("encoding-type", stored.attrs.get("h5sparse_format")))
        n_rows, n_columns = map(int, stored.attrs.get("shape", stored.attrs.get("h5sparse_shape")))
        return (ColumnMajorMatrix if "csc" in layout else RowMajorMatrix)(opener, (n_rows, n_columns))


def split_by_size(sizes: np.ndarray, max_total: int) -> list[slice]:
    """Partition `sizes` into consecutive slices that each sum to about `max_total`."""
    starts = np.flatnonzero(np.diff((np.cumsum(sizes, dtype=np.int64) - sizes) // max_total, prepend=-1))
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(sizes)], strict=False)]


def _validate_indices(indices: np.ndarray, size: int) -> None:
    """Reject the int32 `indices` of a corrupt matrix, because compiled kernels do not check bounds."""
    if len(indices) and indices.view(np.uint32).max() >= size:
        raise OSError("the matrix has an index outside its shape")


class _RowBlockMatrix:
    shape: tuple[int, int]
    iter_row_blocks: Callable[[np.ndarray], Iterator[sparse.csr_matrix]]

    def read_columns(self, columns: np.ndarray) -> sparse.csc_matrix:
        blocks = self.iter_row_blocks(np.arange(self.shape[0]))
        return sparse.vstack([block[:, columns] for block in blocks], "csr").tocsc()


class DenseMatrix(_RowBlockMatrix):
    def __init__(self, opener: Opener, shape: tuple[int, int]) -> None:
        self._opener, self.shape, self.n_stored = opener, shape, shape[0] * shape[1]

    def iter_row_blocks(self, rows: np.ndarray) -> Iterator[sparse.csr_matrix]:
        with self._opener() as stored:
            for row_slice in split_by_size(np.full(len(rows), self.shape[1]), VALUES_PER_CHUNK):
                block_rows = rows[row_slice]
                first, last = block_rows[[0, -1]]
                is_compact_range = (last - first) * self.shape[1] < 8 * VALUES_PER_CHUNK
                block = stored[first : last + 1][block_rows - first] if is_compact_range else stored[block_rows]
                yield compress_rows(np.asarray(block, dtype=np.float32))


class InMemorySparseMatrix(_RowBlockMatrix):
    """A SciPy CSR matrix. Consecutive rows are read without a copy, if they need no conversion."""

    def __init__(self, values: sparse.csr_matrix) -> None:
        self._values, self.shape, self.n_stored = values, values.shape, values.nnz

    def iter_row_blocks(self, rows: np.ndarray) -> Iterator[sparse.csr_matrix]:
        for row_slice in split_by_size(np.diff(self._values.indptr)[rows] + 1, VALUES_PER_CHUNK):
            block_rows = rows[row_slice]
            is_consecutive = (np.diff(block_rows) == 1).all()
            source, first = (self._values, block_rows[0]) if is_consecutive else (self._values[block_rows], 0)
            indptr = source.indptr[first : first + len(block_rows) + 1]
            data = view_read_only(source.data[indptr[0] : indptr[-1]], np.float32)
            indices = view_read_only(source.indices[indptr[0] : indptr[-1]], np.int32)
            _validate_indices(indices, self.shape[1])
            yield build_csr(data, indices, indptr - indptr[0], self.shape[1])


class _CompressedMatrix:
    """A CSR or CSC matrix in HDF5."""

    def __init__(self, opener: Opener, shape: tuple[int, int]) -> None:
        self._opener, self.shape = opener, shape
        with opener() as stored:
            self._indptr = stored["indptr"][:].astype(np.int64)
        self.n_stored, self.major_axis_sizes = int(self._indptr[-1]), np.diff(self._indptr)

    @contextmanager
    def _open_arrays(self) -> Iterator[list[Any]]:
        """Yield the stored data and indices."""
        with self._opener() as stored:
            yield [open_for_slicing(stored, name) for name in ("data", "indices")]

    def _read_major_axis(self, arrays: list[Any], major_indices: np.ndarray, minor_size: int) -> sparse.csr_matrix:
        """Return the ascending `major_indices` (CSR rows or CSC columns) as CSR rows, coalescing nearby reads."""
        starts, stops = self._indptr[major_indices], self._indptr[major_indices + 1]
        gaps = starts[1:] - stops[:-1]
        skipped = np.cumsum(np.append(0, gaps)) // (4 * VALUES_PER_CHUNK)
        runs = np.split(
            np.arange(len(major_indices)), np.flatnonzero((gaps > MAX_GAP_VALUES) | (np.diff(skipped) > 0)) + 1
        )
        indptr = np.append(0, np.cumsum(stops - starts))
        data, indices = np.empty(indptr[-1], np.float32), np.empty(indptr[-1], np.int32)
        for source, target in zip(arrays, (data, indices), strict=True):
            for run in runs:
                span, target_slice = slice(starts[run[0]], stops[run[-1]]), slice(indptr[run[0]], indptr[run[-1] + 1])
                if span.stop - span.start > target_slice.stop - target_slice.start:
                    values, bounds = source[span], (np.column_stack([starts[run], stops[run]]) - span.start).tolist()
                    pieces = [values[start:stop] for start, stop in bounds]
                    np.concatenate(pieces, out=target[target_slice], casting="unsafe")
                elif (
                    isinstance(source, h5py.Dataset)
                    and span.stop - span.start >= _MIN_DIRECT_READ_VALUES
                    and source.dtype == target.dtype
                ):
                    source.read_direct(target, span, target_slice)
                else:
                    target[target_slice] = source[span]
        _validate_indices(indices, minor_size)
        return sparse.csr_matrix((data, indices, indptr), shape=(len(major_indices), minor_size))


class RowMajorMatrix(_CompressedMatrix, _RowBlockMatrix):
    def iter_row_blocks(self, rows: np.ndarray) -> Iterator[sparse.csr_matrix]:
        with self._open_arrays() as arrays:
            for row_slice in split_by_size(self.major_axis_sizes[rows] + 1, VALUES_PER_CHUNK):
                yield self._read_major_axis(arrays, rows[row_slice], self.shape[1])


class ColumnMajorMatrix(_CompressedMatrix):
    """A CSC matrix. Rows are read in several passes over the file, to bound memory use."""

    def read_columns(self, columns: np.ndarray) -> sparse.csc_matrix:
        if not len(columns):
            return sparse.csc_matrix((self.shape[0], 0), dtype=np.float32)
        with self._open_arrays() as arrays:
            return self._read_major_axis(arrays, columns, self.shape[0]).T

    def iter_row_blocks(self, rows: np.ndarray) -> Iterator[sparse.csr_matrix]:
        values_per_row = np.full(len(rows), self.n_stored // self.shape[0] + 1)
        columns = np.arange(self.shape[1])
        with self._open_arrays() as arrays:
            for pass_slice in split_by_size(values_per_row, VALUES_PER_PASS):
                strips = [
                    self._read_major_axis(arrays, columns[chunk_slice], self.shape[0])[:, rows[pass_slice]]
                    for chunk_slice in split_by_size(self.major_axis_sizes + 1, VALUES_PER_CHUNK)
                ]
                gathered = sparse.vstack(strips, format="csr")
                del strips
                gathered = gathered.T.tocsr()
                for chunk_slice in split_by_size(np.diff(gathered.indptr) + 1, VALUES_PER_CHUNK):
                    yield gathered[chunk_slice]

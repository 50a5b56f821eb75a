"""The expression matrix shown by the viewer. It is read from disk on demand and never loaded whole."""

from contextlib import nullcontext, suppress
from functools import cached_property

import numpy as np
from scipy import sparse

from cellplasticity.dataset.cached_matrix import CachedMatrix
from cellplasticity.dataset.matrices import open_matrix
from cellplasticity.dataset.sources import FileSource, Source
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.cache import load_cached_arrays, save_cached_arrays

# cellxgene's heuristic: values with a wider range are counts, not logarithms.
_MAX_LOG_RANGE = 24


class ExpressionMatrix:
    """The file's X or, if it has none, its raw matrix, its first layer, or zeros."""

    def __init__(self, source: Source) -> None:
        name = next(iter(source.list_matrix_names()), None)
        self._source, self.var = source, source.read_var(name or "X")
        zeros = sparse.csr_matrix((len(source.obs), len(self.var)), dtype=np.float32)
        self._stored_matrix = source.open_matrix(name) if name else open_matrix(lambda: nullcontext(zeros))

    def build_cache(self) -> None:
        """Create the gene-major cache. Reads use the source file until it exists, or if it does not fit."""
        if isinstance(self._stored_matrix, CachedMatrix):
            with suppress(InputError):
                self._stored_matrix.ensure_copy()
                _ = self.has_counts

    def read_genes(self, columns: np.ndarray) -> sparse.csc_matrix:
        return self._stored_matrix.read_columns(columns)

    def compute_moments(self, rows: np.ndarray, log_transform: bool) -> tuple[np.ndarray, np.ndarray, int]:
        """Return (means, variances, cell count) per gene over `rows`. Non-finite moments are replaced by zero."""
        # Imported here because its solvers would slow down every startup.
        from cellplasticity.numerics.pca import accumulate_gene_moments

        def transform_block(block: sparse.csr_matrix) -> sparse.csr_matrix:
            block = block.copy()
            block.sum_duplicates()
            block.data = np.log1p(block.data) if log_transform else block.data
            return block

        matrix = self._stored_matrix
        blocks = matrix.iter_copied_rows(rows) if isinstance(matrix, CachedMatrix) else matrix.iter_row_blocks(rows)
        with np.errstate(all="ignore"):
            moments = accumulate_gene_moments(map(transform_block, blocks), (len(rows), len(self.var)))
        mean, variance = np.nan_to_num(moments, posinf=0, neginf=0)
        return mean, variance, len(rows)

    @cached_property
    def has_counts(self) -> bool:
        """Whether the values are counts, by cellxgene's heuristic. Cached, because log data needs a full scan."""
        path = self._source.get_cache_path("holds counts") if isinstance(self._source, FileSource) else None
        if path and (cached := load_cached_arrays(path)):
            return bool(cached["answer"])
        has_counts = self._has_range_above(_MAX_LOG_RANGE)
        if path:
            save_cached_arrays(path, {"answer": np.array(has_counts)})
        return has_counts

    def _has_range_above(self, threshold: float) -> bool:
        (n_cells, n_genes), minimum, maximum = self._stored_matrix.shape, np.inf, -np.inf
        for block in self._stored_matrix.iter_row_blocks(np.arange(n_cells)):
            stores_zeros = self._stored_matrix.n_stored == n_cells * n_genes and block.nnz < block.shape[0] * n_genes
            values = np.append(block.data, 0) if stores_zeros else block.data
            is_finite = np.isfinite(values)
            minimum = values.min(initial=minimum, where=is_finite)
            maximum = values.max(initial=maximum, where=is_finite)
            if maximum - minimum > threshold:
                return True
        return False

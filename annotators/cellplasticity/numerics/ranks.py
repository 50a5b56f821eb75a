"""Wilcoxon rank-sum statistics: many groups against the rest, and a streaming test of two groups."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.stats import divide_or_nan


class RankSums(NamedTuple):
    """Groups × genes arrays of Mann–Whitney U, U minus its null mean, and its null standard deviation.

    `tie_terms` holds each gene's Σ(t³ − t) over the sizes t of its ties.
    """

    u_statistic: np.ndarray
    centred_u: np.ndarray
    standard_deviation: np.ndarray
    tie_terms: np.ndarray


def compute_rank_sums(values: np.ndarray | sparse.spmatrix, members: sparse.csr_matrix) -> RankSums:
    """Compare each group with all other cells.

    `values` is cells × genes and non-negative. `members` is a cells × groups indicator matrix; groups may overlap.
    """
    n_cells, n_genes = values.shape
    if isinstance(values, np.ndarray):
        starts, cells, by_gene = np.arange(n_genes + 1) * n_cells, np.arange(n_cells), values.T
    else:
        (columns := values.tocsc()).eliminate_zeros()
        starts, cells, by_gene = columns.indptr.astype(np.int64), columns.indices, columns.data
    # Non-negative floats sort like their bit patterns, and sorting packed (value, cell) keys is several times faster
    # than argsort.
    keys = np.ascontiguousarray(by_gene, dtype=np.float32).view(np.uint32).astype(np.uint64) << np.uint64(32)
    keys = np.bitwise_or(keys, cells.astype(np.uint64), out=keys).ravel()
    for start, end in pairwise(starts.tolist()):
        keys[start:end].sort()
    group_sizes = members.getnnz(axis=0)[:, None].astype(float)
    nonzero_rank_sums, tie_terms = _sum_nonzero_ranks(keys, starts, members.indptr, members.indices, members.shape[1])
    u_statistic = nonzero_rank_sums + group_sizes * (n_cells - np.diff(starts) - group_sizes) / 2
    n_pairs = group_sizes * (n_cells - group_sizes)
    return RankSums(
        u_statistic, u_statistic - n_pairs / 2, _compute_u_deviation(n_pairs, n_cells, tie_terms), tie_terms
    )


class StreamingWilcoxonTest:
    """A Wilcoxon test of two groups of cells whose rows arrive in blocks. It stores four bytes per non-zero value.

    `n_entries` is each column's number of stored values over both groups, or 0 to skip the column.
    """

    def __init__(self, n_entries: np.ndarray) -> None:
        # Columns are stored by ascending length, so that those of one length are sorted by one call.
        order, self._limits = np.argsort(n_entries), np.empty(len(n_entries), np.int64)
        self._limits[order] = np.cumsum(n_entries[order])
        self._starts = self._limits - n_entries
        self._ends, self._keys = self._starts.copy(), np.full(n_entries.sum(), np.iinfo(np.uint32).max, np.uint32)
        self._group_sizes = np.zeros(2)

    def add_block(self, block: sparse.csr_matrix, rows: np.ndarray, is_first: np.ndarray, divisors: np.ndarray) -> None:
        """Add the `rows` of `block`, each divided by its entry of `divisors`. Stored values must be positive."""
        self._group_sizes += np.bincount(is_first, minlength=2)
        arrays = get_csr_arrays(block, np.float32)
        _append_keys_by_column(
            *arrays, rows, is_first, divisors.astype(np.float32), self._limits, self._ends, self._keys
        )

    def compute_p_values(self) -> np.ndarray:
        """Return each column's two-sided p-value, with tie and continuity corrections."""
        lengths, n_columns = np.unique(self._limits - self._starts, return_counts=True)
        bounds = pairwise([0, *np.cumsum(lengths * n_columns).tolist()])
        for length, (start, end) in zip(lengths.tolist(), bounds, strict=True):
            if length > 1:
                self._keys[start:end].reshape(-1, length).sort()
        centred_u, tie_terms = _compute_centred_u(
            self._keys, self._starts, self._ends, self._group_sizes[1], self._group_sizes[0]
        )
        deviation = _compute_u_deviation(self._group_sizes.prod(keepdims=True), self._group_sizes.sum(), tie_terms)
        return np.fmin(2 * special.ndtr(-divide_or_nan(np.abs(centred_u) - 0.5, deviation)), 1)


def _compute_u_deviation(n_pairs: np.ndarray, n_cells: float, tie_terms: np.ndarray) -> np.ndarray:
    return np.sqrt(n_pairs / 12 * np.maximum(n_cells + 1 - tie_terms / (n_cells * (n_cells - 1.0)), 0))


@compile_kernel(error_model="numpy")
def _append_keys_by_column(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    is_first: np.ndarray,
    divisors: np.ndarray,
    limits: np.ndarray,
    ends: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Append a sort key per stored value to its column: the float's 31 unsigned bits, then one bit for the group."""
    for index, row in enumerate(rows):
        columns, side = indices[indptr[row] : indptr[row + 1]], np.uint32(is_first[index])
        bits = (data[indptr[row] : indptr[row + 1]] / divisors[index]).view(np.uint32)
        for entry in range(len(columns)):
            column = columns[entry]
            end = ends[column]
            if end < limits[column]:
                keys[np.uint64(end)], ends[column] = bits[entry] << np.uint32(1) | side, end + 1


@compile_kernel()
def _compute_centred_u(
    keys: np.ndarray, starts: np.ndarray, ends: np.ndarray, n_first: float, n_second: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's U minus its null mean, and Σ(t³ − t). In a tie, the second group's keys sort first."""
    centred_u, tie_terms = np.zeros(len(ends)), np.zeros(len(ends))
    for column in range(len(ends)):
        column_keys = keys[starts[column] : ends[column]]
        second_count = twice_u = tie_count = second_tie_count = np.int64(0)
        tie_sum, previous_key = 0.0, np.uint32(0)
        for key in column_keys:
            # Branch-free, since neither the group nor a tie is predictable.
            side, is_tied = np.int64(key & 1), np.int64(key >> 1 == previous_key >> 1)
            tie_count, second_tie_count, previous_key = tie_count * is_tied, second_tie_count * is_tied, key
            tie_sum += 3 * tie_count * (tie_count + 1)
            twice_u += side * (2 * second_count - second_tie_count)
            tie_count += 1
            second_tie_count += 1 - side
            second_count += 1 - side
        first_zeros, second_zeros = n_first - (len(column_keys) - second_count), n_second - second_count
        u_statistic = twice_u / 2 + (n_first - first_zeros / 2) * second_zeros
        centred_u[column] = u_statistic - n_first * n_second / 2
        tie_terms[column] = tie_sum + (first_zeros + second_zeros) ** 3 - (first_zeros + second_zeros)
    return centred_u, tie_terms


@compile_kernel()
def _sum_nonzero_ranks(
    keys: np.ndarray, starts: np.ndarray, indptr: np.ndarray, groups: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups × genes sums of mid-ranks relative to the implicit zeros' mid-rank, and the tie terms."""
    sums, tie_terms = np.zeros((len(starts) - 1, n_groups)), np.zeros(len(starts) - 1)
    for gene in range(len(tie_terms)):
        column_keys, start = keys[starts[gene] : starts[gene + 1]], 0
        n_zeros = float(len(indptr) - 1 - len(column_keys))
        tie_terms[gene] = n_zeros**3 - n_zeros
        for end in range(1, len(column_keys) + 1):
            if end == len(column_keys) or column_keys[end] >> np.uint64(32) != column_keys[start] >> np.uint64(32):
                for index in range(start, end):
                    cell = np.int64(np.uint32(column_keys[index]))
                    for entry in range(indptr[cell], indptr[cell + 1]):
                        sums[gene, groups[entry]] += (n_zeros + start + end) / 2
                tie_terms[gene] += float(end - start) ** 3 - (end - start)
                start = end
    return sums.T, tie_terms

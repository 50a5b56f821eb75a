"""The knockouts that many gene sets cause in the same cells.

Matched gene sets are drawn from few genes, so each matrix entry is scaled by many sets. Its change to the classifier's
first layer is computed once, and a knockout adds up the changes of its entries. The sets that scale only one entry of a
cell, as most small sets do, share one knockout.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from cellplasticity.dataset.matrices import split_by_size
from cellplasticity.models.calibration import softmax
from cellplasticity.models.classifier import Cells
from cellplasticity.models.folds import iter_folds
from cellplasticity.models.knockouts import CellSummaries, GeneScaling, KnockoutScorer
from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.threads import imap_parallel

# A thread's task is a block of cells of one fold. It computes probabilities in batches that fit in the CPU's cache.
_VALUES_PER_BLOCK, _VALUES_PER_BATCH = 1_500_000, 200_000
# Consecutive slices of a block's knockouts, each with its probabilities.
ProbabilityBatches = Iterator[tuple[slice, np.ndarray]]


class DistinctKnockouts(NamedTuple):
    """Knockouts of one cell each. Knockout `k` scales the entries `entries[entry_starts[k] : entry_starts[k + 1]]`."""

    # Cells × gene sets: the index of the knockout that the set causes, or -1.
    index_table: np.ndarray
    cell_indices: np.ndarray
    entry_starts: np.ndarray
    entries: np.ndarray

    @classmethod
    def from_entries(cls, values: sparse.csr_matrix, membership: sparse.csr_matrix) -> DistinctKnockouts:
        """Group the stored entries of cells × columns `values`, by the columns × gene sets `membership`."""
        n_scaled_entries = int(np.diff(membership.indptr)[values.indices].sum())
        set_entries = np.empty((np.diff(values.indptr).max(), membership.shape[1]), np.uint32)
        arrays = (*get_csr_arrays(values)[:2], *get_csr_arrays(membership)[:2])
        return cls(*_group_entries(*arrays, n_scaled_entries, set_entries))

    def build_set_membership(self, knockouts: np.ndarray) -> sparse.coo_matrix:
        """Return gene sets × `knockouts`, which is 1 where the set causes the knockout."""
        positions = np.full(len(self.cell_indices) + 1, -1, np.int32)
        positions[knockouts] = np.arange(len(knockouts))
        position_table = positions.take(self.index_table)
        cells, gene_sets = np.nonzero(position_table >= 0)
        shape = self.index_table.shape[1], len(knockouts)
        return sparse.coo_matrix((np.ones(len(cells), np.int32), (gene_sets, position_table[cells, gene_sets])), shape)

    def sum_changes(self, batch: slice, cell_sums: np.ndarray, entry_changes: np.ndarray) -> np.ndarray:
        """Return, for each knockout in `batch`, its cell's row of `cell_sums` plus its rows of `entry_changes`."""
        sums = cell_sums.take(self.cell_indices[batch], axis=0)
        _add_entry_rows(sums, self.entry_starts[batch.start :], self.entries, entry_changes)
        return sums


class GeneSetScorer:
    """Applies `change` to `cells` with each row of `gene_sets` in place of its genes.

    The model must be additive, and a row of `gene_sets` must hold distinct genes of the model.
    """

    def __init__(self, cells: KnockoutScorer, change: GeneScaling, gene_sets: np.ndarray) -> None:
        self._cells, self._scorer, self._summaries = cells, cells.scorer, cast(CellSummaries, cells.baseline)
        # A column is a gene together with one of the distinct columns of `change.factors`.
        factors, factor_indices = np.unique(change.factors, axis=1, return_inverse=True)
        keys, columns = np.unique(gene_sets * factors.shape[1] + factor_indices, return_inverse=True)
        column_genes, self._column_factor_indices = np.divmod(keys, factors.shape[1])
        self._genes, self._column_gene_indices = np.unique(column_genes, return_inverse=True)
        self._change = GeneScaling(self._genes, factors, change.groups)
        self._values = cells.by_gene[:, self._genes].tocsr()
        set_indices = np.indices(gene_sets.shape)[0].ravel()
        self._membership = sparse.csr_matrix((np.ones(gene_sets.size), (columns.ravel(), set_indices)))

    def map_blocks[Outcome](
        self, function: Callable[[np.ndarray, DistinctKnockouts, ProbabilityBatches], Outcome]
    ) -> Iterator[Outcome]:
        """Yield `function(indices of the cells, their knockouts, the probabilities)` for each block of cells."""

        def rescore_block(indices: np.ndarray) -> Outcome:
            fold = int(self._cells.folds[indices[0]])
            entries, entry_changes = self._compute_entry_changes(indices, fold)
            knockouts = DistinctKnockouts.from_entries(entries, self._membership)
            return function(indices, knockouts, self._iter_probabilities(indices, fold, knockouts, entry_changes))

        # An entry takes memory for its change to the sums, and for each of its sets.
        column_sizes = self._summaries.sums.shape[1] + np.diff(self._membership.indptr)
        gene_sizes = np.bincount(self._column_gene_indices, column_sizes)
        cell_sizes = self._values.astype(bool) @ gene_sizes + self._membership.shape[1]
        blocks = (
            indices[block]
            for _, indices in iter_folds(self._cells.folds)
            for block in split_by_size(cell_sizes[indices], _VALUES_PER_BLOCK)
        )
        return imap_parallel(rescore_block, blocks)

    def _compute_entry_changes(self, indices: np.ndarray, fold: int) -> tuple[sparse.csr_matrix, np.ndarray]:
        """Return the scaled entries of the cells at `indices`, as cells × columns, and their changes to the sums."""
        values = self._values[indices]
        # To the classifier, each value is a cell with no other gene.
        summaries = self._summaries.take(np.repeat(indices, np.diff(values.indptr)))
        cells = summaries.build_cells(self._scorer, values.data, self._genes[values.indices], np.arange(values.nnz + 1))
        # An entry holds the 1-based position of its value.
        values.data = np.arange(1, values.nnz + 1)
        entries, rows = values[:, self._column_gene_indices], self._cells.rows[indices]
        factors = self._change.get_entry_factors(entries, rows, self._column_factor_indices[entries.indices])
        entries.data[factors == 1] = 0
        entries.eliminate_zeros()
        changes = np.negative(self._scorer.compute_gene_sums(cells, fold)).take(entries.data - 1, axis=0)
        if (factors := factors[factors != 1]).any():
            cells = cells.take(entries.data - 1)
            changes += self._scorer.compute_gene_sums(cells.with_values(cells.values.data * factors), fold)
        return entries, changes

    def _iter_probabilities(
        self, indices: np.ndarray, fold: int, knockouts: DistinctKnockouts, entry_changes: np.ndarray
    ) -> ProbabilityBatches:
        summaries, n_knockouts = self._summaries.take(indices), len(knockouts.cell_indices)
        batch_size = _VALUES_PER_BATCH // summaries.sums.shape[1] + 1
        for start in range(0, n_knockouts, batch_size):
            batch = slice(start, min(start + batch_size, n_knockouts))
            cell_indices, sums = (
                knockouts.cell_indices[batch],
                knockouts.sum_changes(batch, summaries.sums, entry_changes),
            )
            # `compute_logits` does not read the cells' values.
            totals, detected, training_indices = (field.take(cell_indices) for field in summaries[1:4])
            cells = Cells(self._values, totals, detected, training_indices)
            logits = self._scorer.compute_logits(sums, cells, fold)
            yield batch, softmax(logits + summaries.logit_offsets.take(cell_indices, axis=0))


@compile_kernel()
def _group_entries(
    indptr: np.ndarray,
    columns: np.ndarray,
    set_starts: np.ndarray,
    set_indices: np.ndarray,
    n_scaled_entries: int,
    set_entries: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `DistinctKnockouts`. `set_starts` and `set_indices` list the gene sets of each column.

    `set_entries` is a buffer for one cell's entries in each set, with a column for each set.
    """
    n_sets = set_entries.shape[1]
    index_table, n_knockouts = np.empty((len(indptr) - 1, n_sets), np.int32), 0
    cell_indices, entries = np.empty(n_scaled_entries, np.int32), np.empty(n_scaled_entries, np.uint32)
    entry_starts, single_entry_knockouts = np.zeros(n_scaled_entries + 1, np.int32), np.full(len(columns), -1, np.int32)
    set_sizes = np.zeros(n_sets, np.uint32)
    for cell in range(len(index_table)):
        for entry in range(indptr[cell], indptr[cell + 1]):
            for position in range(set_starts[columns[entry]], set_starts[columns[entry] + 1]):
                set_entries[set_sizes[set_indices[position]], set_indices[position]] = entry
                set_sizes[set_indices[position]] += 1
        for gene_set in range(n_sets):
            size, knockout = set_sizes[gene_set], -1
            if size == 1:
                knockout = single_entry_knockouts[set_entries[0, gene_set]]
            if size and knockout < 0:
                knockout, n_knockouts = n_knockouts, n_knockouts + 1
                cell_indices[knockout], entry_starts[n_knockouts] = cell, entry_starts[knockout] + size
                for position in range(size):
                    entries[entry_starts[knockout] + position] = set_entries[position, gene_set]
                if size == 1:
                    single_entry_knockouts[set_entries[0, gene_set]] = knockout
            index_table[cell, gene_set], set_sizes[gene_set] = knockout, 0
    return index_table, cell_indices[:n_knockouts], entry_starts[: n_knockouts + 1], entries


@compile_kernel()
def _add_entry_rows(sums: np.ndarray, entry_starts: np.ndarray, entries: np.ndarray, rows: np.ndarray) -> None:
    for knockout in range(len(sums)):
        for position in range(entry_starts[knockout], entry_starts[knockout + 1]):
            entry = entries[position]
            for column in range(sums.shape[1]):
                sums[knockout, column] += rows[entry, column]

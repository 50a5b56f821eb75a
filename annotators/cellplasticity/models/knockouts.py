"""Rescoring of cells with some genes scaled. Each cell keeps its library size and its fold.

For an `AdditiveClassifier`, only the scaled genes' terms of the first layer are recomputed.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from cellplasticity.contract import Progress, ignore_progress
from cellplasticity.models.calibration import softmax
from cellplasticity.models.classifier import AdditiveClassifier, Cells
from cellplasticity.models.folds import iter_folds
from cellplasticity.models.scoring import Scorer
from cellplasticity.numerics.threads import imap_parallel, map_parallel

# The ascending indices of the changed cells, and their probabilities.
RescoredCells = tuple[np.ndarray, np.ndarray]
# The number of probabilities (cells × types) that a thread computes in one task.
_VALUES_PER_TASK = 400_000


@dataclass(frozen=True)
class GeneScaling:
    """Factors that multiply the counts of `genes`, which are indices in the dataset."""

    genes: np.ndarray
    # `factors` is groups × genes. `groups` gives each dataset cell's group, and is None if there is only one.
    factors: np.ndarray
    groups: np.ndarray | None = None

    @classmethod
    def from_factor(cls, genes: np.ndarray, scale: float) -> Self:
        return cls(np.asarray(genes, np.int64), np.full((1, len(genes)), scale, np.float32))

    def take(self, indices: np.ndarray) -> GeneScaling:
        return GeneScaling(self.genes[indices], self.factors[:, indices], self.groups)

    def find_effective_genes(self, scorer: Scorer) -> np.ndarray:
        """Return the indices in `genes` of the model's genes with a factor other than 1, in the model's gene order."""
        targets, indices = np.unique(scorer.model_gene_indices[self.genes], return_index=True)
        return indices[(targets >= 0) & (self.factors[:, indices] != 1).any(axis=0)]

    def get_entry_factors(self, values: sparse.csr_matrix, rows: np.ndarray, gene_indices: np.ndarray) -> np.ndarray:
        """Return the factor of each stored entry of `values`.

        `rows` are the dataset rows of `values`, and `gene_indices` gives each entry's column in `factors`.
        """
        if self.groups is None:
            return self.factors[0][gene_indices]
        return self.factors[np.repeat(self.groups[rows], np.diff(values.indptr)), gene_indices]

    def apply_to_cells(self, scorer: Scorer, cells: Cells, rows: np.ndarray) -> Cells:
        """Return the scaled `cells`. Zeros are stored explicitly, so a cell that loses every gene is still scored."""
        model_factors = np.ones((len(self.factors), scorer.model.n_genes), np.float32)
        effective_genes = self.find_effective_genes(scorer)
        model_factors[:, scorer.model_gene_indices[self.genes[effective_genes]]] = self.factors[:, effective_genes]
        model_scaling = GeneScaling(self.genes, model_factors, self.groups)
        factors = model_scaling.get_entry_factors(cells.values, rows, cells.values.indices)
        return cells.with_values(cells.values.data * factors)


class CellSummaries(NamedTuple):
    """The per-cell state that an additive classifier needs to rescore a cell from the changed genes alone."""

    sums: np.ndarray
    totals: np.ndarray
    detected: np.ndarray
    training_indices: np.ndarray
    # See `Scorer.prepare_cells_with_units`.
    units: np.ndarray
    # See `Scorer.compute_logit_offsets`.
    logit_offsets: np.ndarray

    @classmethod
    def from_values(cls, scorer: Scorer, values: sparse.csr_matrix, folds: np.ndarray) -> CellSummaries:
        cells, units = scorer.prepare_cells_with_units(values)
        width = scorer.compute_gene_sums(cells.take(np.zeros(0, int)), 0).shape[1]
        sums = np.zeros((len(cells), width), np.float32)
        for fold, rows in iter_folds(folds):
            sums[rows] = scorer.compute_gene_sums(cells.take(rows), fold)
        detected, training_indices = cells.detected.astype(np.int32), cells.training_indices.astype(np.int32)
        return cls(sums, cells.totals, detected, training_indices, units, scorer.compute_logit_offsets(cells, folds))

    @classmethod
    def from_dataset(cls, scorer: Scorer, folds: np.ndarray) -> CellSummaries:
        """Summarise every cell of `scorer.data` in one pass."""
        parts = imap_parallel(
            lambda chunk: cls.from_values(scorer, chunk[1], folds[chunk[0]]), scorer.data.iter_chunks()
        )
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, indices: np.ndarray) -> CellSummaries:
        return CellSummaries(*(values.take(indices, axis=0) for values in self))

    def prepare_members(self, scorer: Scorer) -> None:
        """Make the model's members derive their weights in parallel, and not one by one during a knockout."""
        no_rows = np.zeros(0, np.int32)
        no_cells = self.take(no_rows).build_cells(scorer, np.zeros(0, np.float32), no_rows, np.zeros(1, np.int32))
        map_parallel(lambda fold: scorer.compute_gene_sums(no_cells, fold), range(len(scorer.model.members)))

    def build_cells(self, scorer: Scorer, values: np.ndarray, genes: np.ndarray, indptr: np.ndarray) -> Cells:
        """Return the cells with only the entries of a CSR matrix, whose column indices are the dataset's `genes`."""
        if self.units.any():
            units = np.repeat(self.units, np.diff(indptr))
            values = np.where(units > 0, np.rint(values / np.where(units > 0, units, 1)), values)
        model_genes, shape = scorer.model_gene_indices[genes].astype(np.int32), (len(self.totals), scorer.model.n_genes)
        return Cells(sparse.csr_matrix((values, model_genes, indptr), shape), *self[1:4])


def is_additive(scorer: Scorer) -> bool:
    return isinstance(scorer.model.members[0], AdditiveClassifier)


def knock_out(
    scorer: Scorer,
    change: GeneScaling,
    rows: np.ndarray,
    folds: np.ndarray,
    values: sparse.csr_matrix,
    summaries: CellSummaries | None = None,
    progress: Progress = ignore_progress,
) -> RescoredCells:
    """Apply `change` to the ascending `rows`. Return the rows that it changes, and their probabilities.

    `folds`, `summaries` and `values` (the columns of `change.genes`) cover all cells. Without `summaries`, the changed
    cells are read from the dataset, with the same result.
    """
    scorer.data.require_linear("A knockout")
    effective_genes = change.find_effective_genes(scorer)
    change = change.take(effective_genes)
    if not np.array_equal(effective_genes, np.arange(values.shape[1])):
        values = values[:, effective_genes]
    rows = rows[_find_changed_cells(change, values, np.arange(len(folds)))[rows] & (folds[rows] >= 0)]

    def rescore_from_summaries(part: np.ndarray) -> np.ndarray:
        assert summaries
        return _rescore_incrementally(scorer, change, part, folds[part], values[part], summaries.take(part))

    def rescore_chunk(chunk: tuple[np.ndarray, sparse.csr_matrix]) -> np.ndarray:
        part, chunk_values = chunk
        if is_additive(scorer):
            chunk_summaries = CellSummaries.from_values(scorer, chunk_values, folds[part])
            return _rescore_incrementally(scorer, change, part, folds[part], values[part], chunk_summaries)
        changed_cells = change.apply_to_cells(scorer, scorer.prepare_cells(chunk_values), part)
        return scorer.predict_probabilities(changed_cells, folds[part])

    n_types, n_done = len(scorer.model.types), 0
    if summaries:
        parts = imap_parallel(rescore_from_summaries, np.array_split(rows, len(rows) * n_types // _VALUES_PER_TASK + 1))
    else:
        parts = imap_parallel(rescore_chunk, scorer.data.iter_chunks(rows))
    probabilities = np.empty((len(rows), n_types), np.float32)
    for part in parts if len(rows) else ():
        probabilities[n_done : (n_done := n_done + len(part))] = part
        progress(n_done / len(rows), "Scoring the changed cells")
    return rows, probabilities


class KnockoutScorer:
    """Applies many knockouts to one set of cells, which it keeps in memory. Its methods are thread-safe."""

    def __init__(
        self,
        scorer: Scorer,
        rows: np.ndarray,
        folds: np.ndarray,
        values: sparse.csr_matrix,
        summaries: CellSummaries | None = None,
    ) -> None:
        """`rows` are dataset rows. `folds` and `values` cover those rows only, and `summaries` all cells."""
        scorer.data.require_linear("A knockout")
        self.scorer, self.rows, self.folds, self.by_gene = scorer, rows, folds, values.tocsc()
        self.baseline: CellSummaries | Cells
        if summaries:
            self.baseline = summaries.take(rows)
        elif is_additive(scorer):
            halves = map_parallel(
                lambda part: CellSummaries.from_values(scorer, values[part], folds[part]),
                np.array_split(np.arange(len(rows)), 2),
            )
            self.baseline = CellSummaries(*map(np.concatenate, zip(*halves, strict=True)))
        else:
            self.baseline = scorer.prepare_cells(values)
            self._logit_offsets = scorer.compute_logit_offsets(self.baseline, folds)

    def apply(self, change: GeneScaling) -> RescoredCells:
        """Like `knock_out`, but return indices into `rows` instead of dataset rows."""
        change = change.take(change.find_effective_genes(self.scorer))
        values = self.by_gene[:, change.genes].tocsr()
        indices = np.flatnonzero(_find_changed_cells(change, values, self.rows) & (self.folds >= 0))
        rows, folds, baseline = self.rows[indices], self.folds[indices], self.baseline.take(indices)
        if isinstance(baseline, CellSummaries):
            return indices, _rescore_incrementally(self.scorer, change, rows, folds, values[indices], baseline)
        changed_cells = change.apply_to_cells(self.scorer, baseline, rows)
        return indices, self.scorer.predict_probabilities(changed_cells, folds, self._logit_offsets[indices])


def _find_changed_cells(change: GeneScaling, values: sparse.csr_matrix, rows: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `values` that `change` modifies."""
    if change.groups is None:
        return np.diff(values.indptr) > 0
    changes = np.append(0, np.cumsum(change.get_entry_factors(values, rows, values.indices) != 1))
    return np.diff(changes[values.indptr]) > 0


def _rescore_incrementally(
    scorer: Scorer,
    change: GeneScaling,
    rows: np.ndarray,
    folds: np.ndarray,
    values: sparse.csr_matrix,
    summaries: CellSummaries,
) -> np.ndarray:
    """Return the probabilities of `rows` after `change`. `values` has its genes, which must be in the model's order."""
    values.sort_indices()
    before = summaries.build_cells(scorer, values.data, change.genes[values.indices], values.indptr)
    factors = change.get_entry_factors(values, rows, values.indices)
    after = before.with_values(before.values.data * factors)
    logits = np.empty((len(rows), len(scorer.model.types)), np.float32)
    for fold, fold_rows in iter_folds(folds):
        part = after.take(fold_rows)
        assert part.original
        sums = summaries.sums.take(fold_rows, axis=0) - scorer.compute_gene_sums(part.original, fold)
        if factors.any():
            sums = sums + scorer.compute_gene_sums(part, fold)
        logits[fold_rows] = scorer.compute_logits(sums, part, fold)
    return softmax(logits + summaries.logit_offsets)

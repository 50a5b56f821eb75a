"""Application of a model to a dataset. A cell's probabilities are independent of names, row order and seeds."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal, cast

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.contract import Mapper, Progress, ignore_progress, make_caution
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.matrix_scale import compute_row_minima
from cellplasticity.errors import InputError
from cellplasticity.models.calibration import softmax
from cellplasticity.models.cell_groups import MIN_GROUP_CELLS
from cellplasticity.models.classifier import AdditiveClassifier, Cells
from cellplasticity.models.coverage import check_coverage, compute_coverage, locate_genes
from cellplasticity.models.expression import recover_counts, with_cached_log1p
from cellplasticity.models.folds import assign_folds_by_hash, find_majority_folds, iter_folds
from cellplasticity.models.gene_matching import reindex_genes
from cellplasticity.models.mixing import Mixture
from cellplasticity.models.model import Model
from cellplasticity.models.parents import Parents, build_parent_features
from cellplasticity.models.query import GroupedSample, adapt_model, group_sample
from cellplasticity.models.reference import sample_rows_by_content
from cellplasticity.models.reference_map import ReferenceMap
from cellplasticity.models.scores import CellPredictions, GroupNovelty, Scores
from cellplasticity.models.training_cell_index import compute_checksums
from cellplasticity.models.unknown import flag_unknown_cells
from cellplasticity.numerics.csr import compute_row_totals
from cellplasticity.numerics.threads import imap_parallel

Abundances = Literal["auto", "equal", "reference"]
_CELLS_PER_TASK = 50_000
_IMPORTED_DEPTH = 1e4
MAX_GROUPED_CELLS = 8_000
MAP_COMPONENTS = "map_components"
_TOO_FEW_TYPES_NOTE = make_caution(
    "not_adapted",
    "Fewer than two of the reference's types are common here, so a platform's effect cannot be told from a new type. "
    "Calls, and unknown cells, are less sure than in a dataset of several types.",
)


class Scorer:
    """A model bound to a dataset's genes. The constructor reads no cells.

    `groups` gives each cell's sample or donor. A group that contains training cells is scored by the same member as
    they are. `score_all` resolves `abundances="auto"`: to "reference" if the dataset is mostly the training cells or
    contains most of them, and otherwise to "equal".
    """

    def __init__(
        self,
        model: Model,
        data: Dataset,
        groups: pd.Categorical | None = None,
        cross_species: bool = False,
        conditions: pd.Categorical | None = None,
        abundances: Abundances = "reference",
    ) -> None:
        if model.scale == "log" and _is_unlogged_x(data):
            model = replace(model, members=[replace(member, depth=0.0) for member in model.members])  # type: ignore[type-var]
        self.model, self.data, self.groups, self._conditions = model, data, groups, conditions
        self.notes = _check_scale(model, data)
        positions = locate_genes(model, data, cross_species)
        self.coverage = compute_coverage(model, positions)
        self.notes += check_coverage(self.coverage)
        # The model's index of each dataset gene, or -1.
        self.model_gene_indices = np.full(data.n_genes, -1)
        self.model_gene_indices[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
        self.abundances = abundances
        # If set, the `columns` of the predictions include the cells' `MAP_COMPONENTS` on this map.
        self.reference_map: ReferenceMap | None = None
        # Set by `fit_query`.
        self.group_novelty: GroupNovelty | None = None
        self._is_query = np.ones(data.n_cells, bool)

    @property
    def is_model_gene(self) -> np.ndarray:
        return self.model_gene_indices >= 0

    def exclude_genes(self, genes: np.ndarray) -> None:
        """Treat the dataset's `genes` as unmeasured. Training cells are no longer recognised if the model has one."""
        self.model_gene_indices[genes] = -1

    def prepare_cells(self, values: sparse.csr_matrix) -> Cells:
        """Reindex `values` from the dataset's genes to the model's, and convert normalised values back to counts."""
        return self.prepare_cells_with_units(values)[0]

    def prepare_cells_with_units(self, values: sparse.csr_matrix) -> tuple[Cells, np.ndarray]:
        """Like `prepare_cells`. Also return each cell's value of one molecule if its counts were recovered, or 0."""
        kind, units = self.data.matrix_info.kind, np.zeros(values.shape[0], np.float32)
        cells = reindex_genes(values, self.model_gene_indices, self.model.n_genes, signed=kind == "scaled")
        if self.model.scale == "log":
            totals = (
                np.full(len(cells), _IMPORTED_DEPTH) if kind == "log" else np.maximum(compute_row_totals(values), 1e-12)
            )
            return replace(cells, totals=totals), units
        if kind in ("log", "normalised"):
            smallest = compute_row_minima(cells.values)
            recovered = recover_counts(cells.values) & (cells.detected > 0)
            units[recovered] = smallest[recovered]
            cells = replace(cells, totals=np.where(recovered, compute_row_totals(cells.values), cells.totals))
        return replace(cells, training_indices=self.model.training_index.find_cells(cells)), units

    def prepare_changed_cells(self, values: sparse.csr_matrix, new_data: np.ndarray) -> Cells:
        """Prepare `values` with `new_data` in place of its stored entries, keeping the original library sizes."""
        cells, entry_numbers = self.prepare_cells(values), values.copy()
        # Track the entries through reindexing by their 1-based position in the row, which float32 holds exactly.
        positions = np.arange(values.nnz) - np.repeat(values.indptr[:-1], np.diff(values.indptr)) + 1
        entry_numbers.data = positions * np.float32(1)
        reindexed = reindex_genes(entry_numbers, self.model_gene_indices, self.model.n_genes, signed=False).values
        sources = np.repeat(values.indptr[:-1], np.diff(reindexed.indptr)) + reindexed.data.astype(np.intp) - 1
        return cells.with_values(cells.values.data * (new_data[sources] / values.data[sources]))

    def fit_query(self, is_query: np.ndarray, is_control: np.ndarray | None, corrects_platform: bool) -> None:
        """Find the novel groups among the cells `is_query`, and adapt the model to those `is_control` (or all).

        Without `corrects_platform`, or if the dataset holds the model's training cells, no correction is made, and
        blends' parents are not searched for: a treatment's effect would pass for blends.
        """
        if not self.model.mixings:
            return
        self._is_query = is_query
        conditions = np.zeros(len(is_query), int) if self._conditions is None else self._conditions.codes + 1
        sample, has_training_cells = self._group_sample(np.where(is_query, conditions, -1))
        self.group_novelty = sample.find_novel_groups() if sample else None
        if not corrects_platform or has_training_cells or self.model.members[0].has_native_calls:
            return
        if is_control is not None:
            sample, _ = self._group_sample(np.where(is_query & is_control, 0, -1))
        if sample:
            self.abundances = "equal" if self.abundances == "auto" else self.abundances
            self.model = adapt_model(sample, self.prior_offsets)
        if not sample or sample.matches.n_anchors < 2:
            self.notes.append(_TOO_FEW_TYPES_NOTE)

    def _group_sample(self, conditions: np.ndarray) -> tuple[GroupedSample | None, bool]:
        """Group a sample of the cells with `conditions` >= 0. Also return whether it holds training cells."""
        rows = sample_rows_by_content(self.data, np.where(self.data.is_usable, conditions, -1), MAX_GROUPED_CELLS)
        if not len(rows):
            return None, False
        cells = self.prepare_cells(self.data.read_values(rows))
        keys = self.model.training_index.hash_cells(cells)
        order = np.lexsort([conditions[rows], compute_checksums(cells), keys])
        order = order[cells.detected[order] > 0]
        is_measured = np.isin(np.arange(self.model.n_genes), self.model_gene_indices)
        sample = group_sample(self.model, cells.take(order), conditions[rows][order], is_measured)
        return sample, int((cells.training_indices >= 0).sum()) >= MIN_GROUP_CELLS

    def score_all(
        self, rows: np.ndarray | None = None, progress: Progress = ignore_progress, mapper: Mapper = map
    ) -> Scores:
        """Score the dataset, or its `rows`, in chunks. A `mapper` other than `map` distributes ranges of rows."""
        all_rows = np.arange(self.data.n_cells) if rows is None else rows
        predict_rows = partial(self._predict_rows, self._find_group_folds())
        if mapper is map or len(all_rows) <= _CELLS_PER_TASK:
            predictions = predict_rows(rows, progress)
        else:
            ranges = np.array_split(np.arange(len(all_rows)), -(-len(all_rows) // _CELLS_PER_TASK))
            parts = zip(ranges, mapper(predict_rows, (all_rows[indices] for indices in ranges)), strict=True)
            predictions = self._gather_predictions(parts, len(all_rows), progress)
        if self.abundances == "auto":
            is_training_dataset = 2 * predictions.is_training_cell.sum() > min(len(self.model.folds), len(all_rows))
            self.abundances = "reference" if is_training_dataset else "equal"
        predictions.groups[~self._is_query[all_rows]] = -1
        conditions = np.zeros(len(all_rows), int) if self._conditions is None else self._conditions.codes[all_rows] + 1
        probabilities = self.compute_probabilities(predictions)
        return flag_unknown_cells(self.model, predictions, probabilities, conditions, self.group_novelty)

    def predict_cells(self, cells: Cells, folds: np.ndarray) -> CellPredictions:
        """Predict each cell with the member given by its entry of `folds`."""
        model, predictions = self.model, CellPredictions.make_unscored(len(cells), len(self.model.types))
        for fold, rows in _iter_non_empty_folds(cells, folds):
            corrected = with_cached_log1p(model.correct_cells(fold_cells := cells.take(rows)), model.depth)
            prediction = model.predict(corrected, fold)
            logits = self._adapt_logits(prediction.logits, fold_cells)
            residuals, mixture = np.full((len(rows), 3), np.nan), Mixture.make_missing(len(rows))
            parents = Parents.make_missing(len(rows))
            if model.novelty:
                residuals = model.compute_residuals(corrected, fold, logits)
            elif prediction.fit is not None:
                residuals[:, 0], residuals[:, 1] = prediction.fit, prediction.unknown
            if model.mixings:
                mixing_scores = model.compute_mixing_scores(corrected, fold, prediction)
                if model.query_parent_model:
                    features = build_parent_features(mixing_scores, prediction.logits)
                    parents = model.query_parent_model.find_parents(features)
                first = np.where(parents.is_blend, parents.types[:, 0], logits.argmax(axis=1))
                second = np.where(parents.is_blend, parents.types[:, 1], -1)
                if model.query_mixing:
                    cell_hashes = model.training_index.hash_cells(fold_cells.original or fold_cells)
                    mixture = model.query_mixing.estimate_mixture(corrected, cell_hashes, first, second)
                else:
                    mixture = model.mixings[fold].estimate_mixture(mixing_scores, first, fold_cells.detected, second)
            columns = prediction.columns
            if self.reference_map:
                columns = columns | {MAP_COMPONENTS: self.reference_map.compute_components(corrected)}
            fold_predictions = CellPredictions(
                logits=logits,
                folds=np.full(len(rows), fold),
                is_training_cell=fold_cells.training_indices >= 0,
                library_sizes=fold_cells.totals,
                detected=fold_cells.detected,
                residuals=residuals,
                mixture=mixture,
                parents=parents,
                groups=np.full(len(rows), -1),
                columns=columns,
            )
            predictions.set_rows(rows, fold_predictions)
        return predictions

    def compute_probabilities(self, predictions: CellPredictions) -> np.ndarray:
        """Return the probabilities under the prior selected by `abundances`, with blends assigned to their parents."""
        logits = predictions.logits + self.prior_offsets
        return softmax(logits + predictions.parents.compute_logit_offsets(logits))

    @property
    def prior_offsets(self) -> np.ndarray:
        """What the prior selected by `abundances` adds to the model's logits."""
        return self.model.equal_prior_offsets * np.float32(self.abundances == "equal")

    def compute_logit_offsets(self, cells: Cells, folds: np.ndarray) -> np.ndarray:
        """Return what `compute_probabilities` adds to the logits of `cells`. A knockout holds it fixed."""
        offsets = np.tile(self.prior_offsets, (len(cells), 1))
        if self.model.query_parent_model:
            predictions = self.predict_cells(cells, folds)
            offsets += predictions.parents.compute_logit_offsets(predictions.logits + offsets)
        return offsets

    def predict_probabilities(self, cells: Cells, folds: np.ndarray, offsets: np.ndarray | None = None) -> np.ndarray:
        """Return the probabilities of modified cells. `offsets` defaults to the logit offsets of their originals."""
        logits = np.full((len(cells), len(self.model.types)), np.nan, np.float32)
        for fold, rows in _iter_non_empty_folds(cells, folds):
            fold_cells = cells.take(rows)
            logits[rows] = self._adapt_logits(
                self.model.predict(self.model.correct_cells(fold_cells), fold).logits, fold_cells
            )
        return softmax(
            logits + (self.compute_logit_offsets(cells.original or cells, folds) if offsets is None else offsets)
        )

    def compute_gene_sums(self, cells: Cells, fold: int) -> np.ndarray:
        """For an `AdditiveClassifier`, return its sums over genes, followed by those of the adaptation."""
        sums = self._get_additive_member(fold).compute_gene_sums(self.model.correct_cells(cells))
        return np.hstack([sums, self.model.adaptation.compute_gene_sums(cells)]) if self.model.adaptation else sums

    def compute_logits(self, sums: np.ndarray, cells: Cells, fold: int) -> np.ndarray:
        """Return the logits for the output of `compute_gene_sums`. The values of `cells` are not read."""
        adaptation = self.model.adaptation
        sums, adaptation_sums = np.hsplit(sums, [sums.shape[1] - (len(adaptation.biases) if adaptation else 0)])
        logits = self.model.calibrate_logits(self._get_additive_member(fold).compute_logits(sums, cells))
        return self._recalibrate_logits(logits, adaptation_sums)

    def _get_additive_member(self, fold: int) -> AdditiveClassifier:
        return cast(AdditiveClassifier, self.model.members[fold])

    def _adapt_logits(self, logits: np.ndarray, cells: Cells) -> np.ndarray:
        adaptation = self.model.adaptation
        return self._recalibrate_logits(logits, adaptation.compute_gene_sums(cells)) if adaptation else logits

    def _recalibrate_logits(self, logits: np.ndarray, adaptation_sums: np.ndarray) -> np.ndarray:
        """Apply the adaptation, which was fitted under the prior, and return logits without the prior again."""
        if not (adaptation := self.model.adaptation):
            return logits
        return adaptation.recalibrate_logits(logits + self.prior_offsets, adaptation_sums) - self.prior_offsets

    def compute_attention(self, cells: Cells) -> np.ndarray:
        """Return cells × tokens attention. One member scores all cells, or they would cluster by fold."""
        return self.model.members[self.model.default_member].compute_attention(cells)

    def iter_chunks(self, rows: np.ndarray | None) -> Iterator[tuple[np.ndarray, sparse.csr_matrix]]:
        """Yield (indices into `rows`, values) for each chunk. `rows` may be unsorted and may contain repeats."""
        if rows is None:
            yield from self.data.iter_chunks()
            return
        order = np.argsort(rows, kind="stable")
        sorted_rows = np.asarray(rows)[order]
        for chunk_rows, values in self.data.iter_chunks(sorted_rows):
            span = slice(*np.searchsorted(sorted_rows, [chunk_rows[0], chunk_rows[-1] + 1]))
            has_repeats = span.stop - span.start > len(chunk_rows)
            yield order[span], values[np.searchsorted(chunk_rows, sorted_rows[span])] if has_repeats else values

    def _predict_rows(
        self, group_folds: np.ndarray, rows: np.ndarray | None, progress: Progress = ignore_progress
    ) -> CellPredictions:
        model, group_folds = self.model, group_folds if rows is None else group_folds[rows]

        def predict_chunk(chunk: tuple[np.ndarray, sparse.csr_matrix]) -> tuple[np.ndarray, CellPredictions]:
            indices, cells = chunk[0], self.prepare_cells(chunk[1])
            default_folds = (
                assign_folds_by_hash(model.training_index.hash_cells(cells), np.ones(model.n_folds))
                if model.full_model_index is None
                else model.full_model_index
            )
            folds = np.where(group_folds[indices] >= 0, group_folds[indices], default_folds)
            folds[cells.training_indices >= 0] = model.folds[cells.training_indices[cells.training_indices >= 0]]
            predictions = self.predict_cells(cells, folds)
            if self.group_novelty:
                is_grouped = (predictions.folds >= 0) & ~predictions.is_training_cell
                predictions.groups[is_grouped] = self.group_novelty.grouping.assign_groups(cells)[is_grouped]
            return indices, predictions

        return self._gather_predictions(
            imap_parallel(predict_chunk, self.iter_chunks(rows)), len(group_folds), progress
        )

    def _gather_predictions(
        self, parts: Iterable[tuple[np.ndarray, CellPredictions]], n_cells: int, progress: Progress
    ) -> CellPredictions:
        predictions, n_done = CellPredictions.make_unscored(n_cells, len(self.model.types)), 0
        for indices, part in parts:
            predictions.set_rows(indices, part)
            n_done += len(indices)
            progress(n_done / n_cells, f"Scoring cells ({n_done:,} of {n_cells:,})")
        return predictions

    def _find_group_folds(self) -> np.ndarray:
        """Return, for each cell, the member that scores most of the training cells in its group, or -1."""
        model, folds = self.model, np.full(self.data.n_cells, -1, np.int16)
        if self.groups is None or not (model.group_folds >= 0).any():
            return folds
        training_indices = np.concatenate(
            list(imap_parallel(lambda chunk: self.prepare_cells(chunk[1]).training_indices, self.data.iter_chunks()))
        )
        folds[training_indices >= 0] = model.folds[training_indices[training_indices >= 0]]
        return find_majority_folds(folds, self.groups.codes)


def _iter_non_empty_folds(cells: Cells, folds: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Like `iter_folds`, but skip cells with no stored entries."""
    return iter_folds(np.where(np.diff(cells.values.indptr) > 0, folds, -1))


def _is_unlogged_x(data: Dataset) -> bool:
    """Return whether the matrix is an unlogged X. The original TOSICA reads X unchanged, and Wen et al. used counts."""
    return data.matrix_info.source == "X" and data.matrix_info.kind != "log"


def _check_scale(model: Model, data: Dataset) -> list[str]:
    """Return cautions about the matrix's scale, or raise `InputError` if the model cannot use it."""
    if model.scale == "log" and _is_unlogged_x(data):
        return [
            make_caution(
                "input_assumed",
                f"The model was given {data.matrix_info}, unchanged. It is right only if it was trained on the same.",
            )
        ]
    if model.scale != "scaled":
        data.require_linear("Annotating from a reference")
    elif data.matrix_info.kind != "scaled":
        raise InputError(
            f"The reference holds only scaled values, and the dataset holds {data.matrix_info}, so the two cannot be "
            "compared. Use a reference with counts or log-normalised values."
        )
    if model.scale != "log":
        return []
    input_description = "natural-log values" if data.matrix_info.kind == "log" else "log(1 + counts per 10,000)"
    return [
        make_caution(
            "input_assumed",
            f"The model was given {input_description} from {data.matrix_info.source}. "
            "It is right only if it was trained on the same.",
        )
    ]

"""Removal of depth differences and shared programmes between conditions, before their hybrids are compared."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.contract import Progress, make_caution
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.models.classifier import Cells
from cellplasticity.models.expression import MIN_RECOVERED_FRACTION, recover_counts, thin_cells, try_recover_counts
from cellplasticity.models.folds import assign_folds_by_hash, find_majority_folds
from cellplasticity.models.novelty import UNRESOLVED_BLEND
from cellplasticity.models.scores import CellPredictions
from cellplasticity.models.scoring import Scorer
from cellplasticity.models.unknown import flag_unknown_cells
from cellplasticity.numerics.groups import split_rows_by_group
from cellplasticity.numerics.threads import imap_parallel
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.confounding import compute_matched_depths, find_shared_programme
from cellplasticity.plasticity.doublets import find_doublets
from cellplasticity.plasticity.fates import COUNTED, IS_DOUBLET, IS_UNKNOWN, encode_mixed_pairs
from cellplasticity.plasticity.rescoring import get_scorer, has_model

# A larger side is subsampled, which bounds time and memory and still resolves 0.1 percentage points of Phc.
MAX_CELLS_PER_SIDE = 40_000
DEPTH_UNMATCHED = make_caution(
    "depth_unmatched",
    "Depths could not be matched, which needs counts and a model. Shallower cells may seem to hold more hybrids.",
)


@dataclass(frozen=True)
class MatchedCalls:
    """The calls of the cells that `match_sides` rescored, and how they were matched."""

    calls: Calls
    # Whether counts were thinned to equal depths.
    is_thinned: bool
    # Returns the matched cells at ascending indices. They are read again, because they would take most of the memory.
    read_cells: Callable[[np.ndarray], Cells]
    # The model member that scored each cell.
    folds: np.ndarray


class _PreparedChunk(NamedTuple):
    """Cells without the removed genes. The arrays have an entry for each cell."""

    cells: Cells
    # Content hashes and library sizes before genes were removed, and library sizes afterwards.
    keys: np.ndarray
    sizes: np.ndarray
    totals: np.ndarray
    training_indices: np.ndarray
    # Whether the values are counts, or counts can be recovered from them.
    is_counts: np.ndarray


def subsample_rows(calls: Calls, mask: np.ndarray) -> np.ndarray:
    """Return the ascending rows of `mask`, subsampled to at most `MAX_CELLS_PER_SIDE`."""
    return np.sort(_shuffle_by_hash(calls, np.flatnonzero(mask))[:MAX_CELLS_PER_SIDE])


def compute_matched_calls(
    baseline: Layer, data: Dataset, sides: np.ndarray, progress: Progress, without_programme: bool = False
) -> tuple[Calls, bool]:
    """Return (calls, is_thinned) for all cells. Those with `sides` >= 0 are rescored by `match_sides`."""
    calls = Annotation(baseline).get_calls(data)
    rows = _shuffle_by_hash(calls, np.flatnonzero((sides >= 0) & calls.fates.is_scored))
    if not has_model(baseline) or len(np.unique(sides[rows])) < 2:
        return calls, False
    scorer, folds, is_thinned = get_scorer(baseline, data), Annotation(baseline).folds, True
    updated = {
        name: array.copy()
        for name in ("probabilities", "excluded", "mixed")
        if (array := vars(calls)[name]) is not None
    }
    batches = np.array_split(rows, len(rows) // MAX_CELLS_PER_SIDE + 1)
    for index, batch in enumerate(map(np.sort, batches)):
        progress(index / len(batches), "Scoring cells at equal depths")
        batch_calls, genes = calls.take(batch), None
        if without_programme:
            genes = find_programme_genes(data, batch, batch_calls.predicted_codes, sides[batch] == 1).index.to_numpy()
        matched = match_sides(batch_calls, batch, sides[batch], scorer, folds[batch], removed_genes=genes)
        is_thinned &= matched.is_thinned
        for name, values in updated.items():
            values[batch] = vars(matched.calls)[name]
    return replace(calls, **updated), is_thinned


def _shuffle_by_hash(calls: Calls, rows: np.ndarray) -> np.ndarray:
    """Order `rows` by a hash of each cell's probabilities, which is independent of the row order."""
    sums = np.ascontiguousarray(calls.probabilities[rows]).view(np.uint32).sum(axis=1, dtype=np.uint64)
    return rows[np.argsort(pd.util.hash_array(sums), kind="stable")]


def find_programme_genes(data: Dataset, rows: np.ndarray, types: np.ndarray, is_case: np.ndarray) -> pd.Series:
    """Return the log2 fold changes, by gene index, of the genes that `find_shared_programme` finds in `rows`."""
    if data.matrix_info.kind == "scaled":
        return pd.Series(np.empty(0), np.empty(0, int))
    try_recover_counts(values := data.read_values(rows), data.matrix_info.kind)
    genes, fold_changes = find_shared_programme(values, types, is_case)
    return pd.Series(fold_changes, genes)


def match_sides(
    calls: Calls,
    rows: np.ndarray,
    sides: np.ndarray,
    scorer: Scorer,
    folds: np.ndarray,
    types: np.ndarray | None = None,
    removed_genes: np.ndarray | None = None,
) -> MatchedCalls:
    """Rescore `rows` with the same classifiers, at equal depths within each type.

    The dataset genes `removed_genes` are set to zero. All sides are processed identically, and the result is
    independent of seeds, cell names and row order.

    `calls`, `sides`, `folds` and the label codes `types` cover the ascending `rows`. `types` defaults to the
    predictions, with the caveat that a cell's prediction changes as it drifts.
    """
    data, model = scorer.data, scorer.model
    types = calls.predicted_codes if types is None else types
    prepared = imap_parallel(lambda chunk: _prepare_chunk(scorer, chunk[1], removed_genes), data.iter_chunks(rows))
    chunks, *columns = zip(*prepared, strict=True)
    keys, sizes, totals, training_indices, is_counts = map(np.concatenate, columns)
    folds = _assign_shared_folds(scorer, training_indices, keys, rows, types, folds)
    can_thin = bool(is_counts.mean() > MIN_RECOVERED_FRACTION)
    fractions = compute_matched_depths(totals, types, sides) / totals if can_thin else None

    def match_depths(cells: Cells, indices: np.ndarray) -> Cells:
        if fractions is None:
            return cells
        return thin_cells(cells, fractions[indices], keys[indices], model.training_index.gene_keys, salt=2)

    def predict_chunk(chunk: tuple[Cells, np.ndarray]) -> tuple[np.ndarray, CellPredictions]:
        cells, indices = chunk
        return indices, scorer.predict_cells(match_depths(cells, indices), folds[indices])

    def read_cells(indices: np.ndarray) -> Cells:
        return match_depths(_prepare_chunk(scorer, data.read_values(rows[indices]), removed_genes).cells, indices)

    predictions = CellPredictions.make_unscored(len(rows), len(model.types))
    chunk_indices = np.split(np.arange(len(rows)), np.cumsum([len(cells) for cells in chunks[:-1]], dtype=int))
    for indices, part in imap_parallel(predict_chunk, zip(chunks, chunk_indices, strict=True)):
        predictions.set_rows(indices, part)
    probabilities = scorer.compute_probabilities(predictions)
    # Ambiguous cells are the most likely to be unknown or doublets, so both are recomputed. Unknown cells stay so.
    # The search for blends was fitted to unmodified cells, so it is not repeated.
    scores = flag_unknown_cells(model, predictions, probabilities, sides)
    is_unknown = scores.unknown & (scores.reasons != UNRESOLVED_BLEND)
    excluded = np.where(np.isin(calls.excluded, (COUNTED, IS_DOUBLET)), IS_UNKNOWN * is_unknown, calls.excluded)
    calls = replace(calls.with_probabilities(probabilities), excluded=excluded)
    mixture = predictions.mixture.with_first_type(calls.fates.top_two_types[0])
    if model.mixings:
        calls = replace(calls, mixed=encode_mixed_pairs(calls.probabilities, mixture.second, mixture.is_mixed))
    if model.mixings and calls.drops_doublets:
        batches = (calls.conditions if calls.samples is None else calls.samples).codes
        doublets = find_doublets(calls.fates.top_two_types[0], len(calls.types), mixture, sizes, batches)
        calls = replace(calls, excluded=np.where(doublets.is_likely & (excluded == COUNTED), IS_DOUBLET, excluded))
    return MatchedCalls(calls, can_thin, read_cells, folds)


def _prepare_chunk(scorer: Scorer, values: sparse.csr_matrix, removed_genes: np.ndarray | None) -> _PreparedChunk:
    cells, kind = scorer.prepare_cells(values), scorer.data.matrix_info.kind
    keys, sizes = scorer.model.training_index.hash_cells(cells), cells.totals
    is_counts = np.full(len(cells), kind == "counts") if kind in ("counts", "scaled") else recover_counts(values.copy())
    if removed_genes is not None and len(removed_genes):
        gene_mask = np.ones(scorer.model.n_genes + 1, np.float32)
        gene_mask[scorer.model_gene_indices[removed_genes]] = 0
        cells = cells.with_counts(cells.values.data * gene_mask[cells.values.indices])
    return _PreparedChunk(cells, keys, sizes, cells.totals, cells.training_indices, is_counts)


def _assign_shared_folds(
    scorer: Scorer,
    training_indices: np.ndarray,
    keys: np.ndarray,
    rows: np.ndarray,
    types: np.ndarray,
    folds: np.ndarray,
) -> np.ndarray:
    """Return folds that score both sides with the same members, since the full model is more accurate than the rest.

    A training sample gets the member trained without it. Other cells are assigned to those members by hash, in the same
    proportions within each type.
    """
    model = scorer.model
    if model.full_model_index is None or not (model.group_folds >= 0).any():
        return folds
    group_folds = np.where(training_indices >= 0, model.group_folds[training_indices], -1)
    if scorer.groups is not None:
        group_folds = np.where(
            group_folds >= 0, group_folds, find_majority_folds(group_folds, scorer.groups.codes[rows])
        )
    if (group_folds < 0).all():
        return folds
    fold_sizes = np.bincount(group_folds[group_folds >= 0], minlength=model.full_model_index)
    for members in split_rows_by_group(types):
        type_folds = group_folds[members]
        type_fold_sizes = np.bincount(type_folds[type_folds >= 0], minlength=model.full_model_index)
        proportions = type_fold_sizes + fold_sizes / fold_sizes.sum()
        group_folds[members] = np.where(type_folds >= 0, type_folds, assign_folds_by_hash(keys[members], proportions))
    return group_folds

"""Compute CellTypist's decision scores (Domínguez Conde et al. 2022) from a sparse matrix."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from cellplasticity.analyses.cell_typing.label.parents import find_parent_names
from cellplasticity.contract import Notes, Progress
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.expression import compute_per_10k_factors
from cellplasticity.dataset.genes import GeneIndex
from cellplasticity.errors import InputError
from cellplasticity.io.readers.celltypist import CellTypistModel, download_catalogue_model, read_celltypist
from cellplasticity.models.deterministic_matmul import GeneWeights
from cellplasticity.models.gene_matching import find_genes
from cellplasticity.numerics.csr import build_csr, get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.log_transform import compute_scaled_log1p
from cellplasticity.numerics.threads import imap_parallel

# CellTypist clips standardised expression at this value.
_MAX_Z_SCORE = 10
_MIN_EXACT_MATCH_FRACTION, _LOW_GENE_OVERLAP_FRACTION = 0.8, 0.5


class CellTypistPredictions(NamedTuple):
    """Each cell's index in `types` and that type's decision score, or −1 and NaN if the cell was not scored."""

    types: list[str]
    codes: np.ndarray
    scores: np.ndarray
    # The parent of each of `types`, and each cell's probability summed over the types that share its type's parent.
    parents: pd.Categorical
    parent_probabilities: np.ndarray


def load_celltypist_model(source: Any) -> CellTypistModel:
    if not isinstance(source, str | Path):
        raise InputError(f"A CellTypist model is given as a file or a name, not as a {type(source).__name__}.")
    return read_celltypist(source if isinstance(source, Path) else download_catalogue_model(source))


def match_model_genes(model: CellTypistModel, data: Dataset, cross_species: bool, prefer_exact: bool) -> np.ndarray:
    """Return the dataset index of each of the model's genes, or −1.

    CellTypist matches exact names only. `prefer_exact` does the same, unless that loses over 20% of the genes that
    match by alias or another spelling.
    """
    species = GeneIndex.from_var(pd.DataFrame(index=model.genes)).species
    positions = find_genes(model.genes, (), species, data, cross_species)
    exact_positions = pd.Index(data.genes).get_indexer(model.genes)
    has_enough_exact = (exact_positions >= 0).sum() >= _MIN_EXACT_MATCH_FRACTION * (positions >= 0).sum()
    return exact_positions if prefer_exact and has_enough_exact else positions


def predict_cell_types(
    model: CellTypistModel, data: Dataset, positions: np.ndarray, notes: Notes, progress: Progress
) -> CellTypistPredictions:
    """Score all cells with `model`, and add a note on gene overlap. `positions` comes from `match_model_genes`."""
    matched_genes = np.flatnonzero(positions >= 0)
    weights, upper_bounds = np.zeros((data.n_genes, len(model.types)), np.float32), np.zeros(data.n_genes, np.float32)
    scaled_weights = model.weights[:, matched_genes].T / model.deviations[matched_genes, None]
    weights[positions[matched_genes]] = scaled_weights
    upper_bounds[positions[matched_genes]] = model.means[matched_genes] + _MAX_Z_SCORE * model.deviations[matched_genes]
    offsets, gene_weights = model.intercepts - model.means[matched_genes] @ scaled_weights, GeneWeights(weights)
    codes, scores = np.full(data.n_cells, -1), np.full(data.n_cells, np.nan, np.float32)
    parents, parent_probabilities = pd.Categorical(find_parent_names(model.types)), scores.copy()

    def score_chunk(chunk: tuple[np.ndarray, sparse.csr_matrix]) -> int:
        rows, values = chunk
        model_values = build_csr(*_select_entries(*get_csr_arrays(values), upper_bounds != 0), data.n_genes)
        log_values = compute_scaled_log1p(model_values, compute_per_10k_factors(values))
        _clip_entries(log_values.indices, log_values.data, upper_bounds)
        has_genes = np.diff(log_values.indptr) > 0
        decisions = (gene_weights.compute_weighted_sums(log_values) + offsets)[has_genes]
        scored_rows = rows[has_genes]
        codes[scored_rows], scores[scored_rows] = decisions.argmax(axis=1), decisions.max(axis=1)
        is_sibling = parents.codes == parents.codes[codes[scored_rows], None]
        probabilities = special.expit(decisions, out=decisions, where=is_sibling)
        parent_probabilities[scored_rows] = np.minimum(probabilities.sum(axis=1, where=is_sibling), 1)
        return rows[-1]

    for last_row in imap_parallel(score_chunk, data.iter_chunks()):
        progress(last_row / data.n_cells, "Scoring the cells")
    has_low_overlap = len(matched_genes) < _LOW_GENE_OVERLAP_FRACTION * len(positions)
    add_note = notes.add_caution if has_low_overlap else notes.add_detail
    add_note("model_genes", f"The dataset has {len(matched_genes):,} of the model's {len(positions):,} genes.")
    return CellTypistPredictions(model.types, codes, scores, parents, parent_probabilities)


@compile_kernel()
def _select_entries(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, is_selected: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (data, indices, indptr) of the entries in the columns `is_selected`. Unlike SciPy, it does not branch."""
    values, columns = np.empty(len(data), np.float32), np.empty(len(data), np.int32)
    starts, end = np.zeros(len(indptr), np.int32), np.uint64(0)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            values[end], columns[end] = data[entry], indices[entry]
            end += np.uint64(is_selected[indices[entry]])
        starts[row + 1] = end
    return values[:end], columns[:end], starts


@compile_kernel()
def _clip_entries(columns: np.ndarray, data: np.ndarray, upper_bounds: np.ndarray) -> None:
    for entry in range(len(data)):
        data[entry] = min(data[entry], upper_bounds[np.uint32(columns[entry])])

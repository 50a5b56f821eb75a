"""Reading of a model's training cells: a sample of bounded size, in an order independent of the file's row order."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.contract import Progress
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.models.classifier import Cells, Scale, TrainingSet
from cellplasticity.models.expression import MIN_RECOVERED_FRACTION, recover_counts
from cellplasticity.models.gene_matching import reindex_genes
from cellplasticity.models.training_cell_index import (
    compute_checksums,
    hash_cell_contents,
    hash_gene_names,
    is_same_cell,
)
from cellplasticity.numerics.csr import compute_row_totals
from cellplasticity.numerics.groups import rank_within_groups
from cellplasticity.numerics.threads import imap_parallel

MAX_CELLS = 30_000
MAX_VALUES = 80_000_000
_MIN_GENE_SET_SIZE = 2
_SCALES: dict[str, Scale] = {"counts": "counts", "scaled": "scaled", "log": "linear", "normalised": "linear"}


@dataclass(frozen=True)
class Reference:
    """A training set, with its `rows` and `genes` as indices in the dataset.

    `weights` is each type's inverse sampling fraction.
    """

    training: TrainingSet
    rows: np.ndarray
    genes: np.ndarray
    weights: np.ndarray


def read_reference(
    data: Dataset,
    labels: pd.Categorical,
    train: np.ndarray | None,
    genes: np.ndarray | None,
    gene_sets: Mapping[str, Iterable[str]] | None,
    progress: Progress,
) -> Reference:
    """Read a deduplicated sample of the labelled cells in the mask `train`, on those of `genes` that they express."""
    codes = np.where(True if train is None else train, labels.codes, -1).astype(np.int64)
    _require_two_types(labels, codes[codes >= 0])
    scale, rows = _SCALES[data.matrix_info.kind], sample_rows_by_content(data, codes, MAX_CELLS)
    weights = np.bincount(codes[codes >= 0]) / np.maximum(np.bincount(codes[rows]), 1)

    gene_names = data.genes
    candidate_genes = range(data.n_genes) if genes is None else np.unique(genes)
    genes = np.array(
        sorted(candidate_genes, key=lambda gene: (gene_names[gene].casefold(), gene_names[gene])), dtype=np.int64
    )
    cells, is_expressed = _read_cells(data, rows, genes, scale, progress)
    genes = genes[is_expressed]

    gene_keys = hash_gene_names(names := [gene_names[gene] for gene in genes])
    order = _deduplicate_and_sort(cells, codes[rows], gene_keys)
    rows, cells = rows[order], cells.take(order)
    _require_two_types(labels, codes[rows])
    if scale == "linear":
        recovered = recover_counts(cells.values)
        cells = Cells.from_matrix(cells.values, np.where(recovered, compute_row_totals(cells.values), cells.totals))
        scale = "counts" if recovered.mean() > MIN_RECOVERED_FRACTION else scale
    present_codes, type_codes = np.unique(codes[rows], return_inverse=True)
    types = [str(name) for name in labels.categories[present_codes]]
    indexed_sets = None if gene_sets is None else _index_gene_sets(gene_sets, data, genes)
    training = TrainingSet(cells, type_codes, types, names, gene_keys, scale, indexed_sets)
    return Reference(training, rows, genes, weights[present_codes])


def _require_two_types(labels: pd.Categorical, codes: np.ndarray) -> None:
    types = labels.categories[np.unique(codes)]
    if len(types) < 2:
        description = f"only the type {format_names(types)}" if len(types) else "no type"
        raise InputError(
            f"Leaving out cells that are unlabelled, empty, or hold NaN or infinite values, the cells to train on have "
            f"{description}, and two types are needed. Choose another label column, control or reference."
        )


def _deduplicate_and_sort(cells: Cells, codes: np.ndarray, gene_keys: np.ndarray) -> np.ndarray:
    """Return the indices of the non-empty cells, sorted by content hash.

    Only one of a set of duplicates is kept, because a duplicate would leak its label into held-out scores.
    """
    keys, sums = hash_cell_contents(cells.values, gene_keys), compute_checksums(cells)
    order = np.lexsort((codes, sums, keys))
    order = order[cells.detected[order] > 0]
    keys, sums = keys[order], sums[order]
    is_new = np.append(True, ~is_same_cell(keys[1:], sums[1:], keys[:-1], sums[:-1]))[: len(order)]
    if is_new.sum() == 1 < len(order):
        raise InputError("The cells to train on all have the same values. Check which matrix is being read.")
    # On a small gene panel, many distinct cells of a type can be identical, so large sets of duplicates are kept.
    n_copies = np.bincount(np.cumsum(is_new))[np.cumsum(is_new)]
    return order[is_new | (n_copies > np.maximum(np.bincount(codes)[codes[order]] / 3, 4))]


def sample_rows_by_content(data: Dataset, codes: np.ndarray, max_cells: int) -> np.ndarray:
    """Return at most `max_cells` ascending rows with `codes` >= 0. The largest classes are cut to an equal size."""
    labelled = np.flatnonzero(codes >= 0)
    if len(labelled) <= min(max_cells, MAX_VALUES // data.n_genes):
        return labelled
    # The low-order digits of a checksum of its values select a cell, independently of its name and row.
    uniform_draws = (1e4 * data.cell_signatures / np.where(data.cell_totals != 0, data.cell_totals, 1)) % 1
    labelled = labelled[np.argsort(uniform_draws[labelled], kind="stable")]
    max_cells = min(max_cells, int(MAX_VALUES / max(data.n_detected_genes[labelled].mean(), 1)))
    rank_in_type = rank_within_groups(codes[labelled])
    max_per_type = max(np.searchsorted(np.cumsum(np.bincount(rank_in_type)), max_cells, side="right"), 2)
    return np.sort(labelled[rank_in_type < max_per_type])


def _read_cells(
    data: Dataset, rows: np.ndarray, genes: np.ndarray, scale: Scale, progress: Progress
) -> tuple[Cells, np.ndarray]:
    """Return the cells on those of `genes` that any of them expresses, and the mask of those genes."""
    targets = np.full(data.n_genes, -1)
    targets[genes] = np.arange(len(genes))
    parts, is_expressed = [], np.zeros(len(genes), bool)
    blocks = (values for _, values in data.iter_chunks(rows))
    reindex_block = partial(reindex_genes, targets=targets, n_genes=len(genes), signed=scale == "scaled")
    for part in imap_parallel(reindex_block, blocks):
        parts.append(part)
        is_expressed[part.values.indices] = True
        progress(sum(map(len, parts)) / len(rows), "Reading the cells to train on")
    totals = np.concatenate([part.totals for part in parts])
    values = sparse.vstack([part.values for part in parts], format="csr")
    del parts
    if not is_expressed.all():
        values = values[:, np.flatnonzero(is_expressed)]
    return Cells.from_matrix(values, totals), is_expressed


def _index_gene_sets(gene_sets: Mapping[str, Iterable[str]], data: Dataset, genes: np.ndarray) -> dict[str, np.ndarray]:
    """Return each set's indices in `genes`. Sets with fewer than `_MIN_GENE_SET_SIZE` of them are dropped."""
    # The extra entry maps the index -1, of a gene that is not in the dataset, to -1.
    targets = np.full(data.n_genes + 1, -1)
    targets[genes] = np.arange(len(genes))
    positions = {name: np.unique(targets[data.get_gene_indices(members)]) for name, members in gene_sets.items()}
    sets = {
        name: members[members >= 0] for name, members in positions.items() if (members >= 0).sum() >= _MIN_GENE_SET_SIZE
    }
    if not sets:
        examples = list(next(iter(gene_sets.values()), ()))[:3]
        raise InputError(
            f"None of the {len(gene_sets):,} gene sets has {_MIN_GENE_SET_SIZE} genes that the reference expresses. "
            f"The sets name genes like {format_names(examples)}, and the data like {format_names(data.genes[:3])}. "
            "Give sets for the same species and kind of gene name, or none, to use co-expression modules."
        )
    return sets

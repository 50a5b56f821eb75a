"""Detection of datasets that share cells: copies, subsets, and renamed, normalised or gene-filtered versions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.dataset.cell_identity import has_serial_names
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError

# Two datasets overlap if they share this fraction of the smaller one's hashes. Barcodes also coincide by chance.
_MIN_SHARED_VALUES, _MIN_SHARED_NAMES = 0.05, 0.5
# A value is quantised relative to its cell's maximum. No ratio of counts lies on an edge of an irrational scale.
_QUANTISATION_SCALE = 4 * np.pi
# Unrelated cells can agree in fewer quantised genes.
_MIN_HASHED_GENES = 8


@dataclass(frozen=True)
class CellHashes:
    """Distinct uint64 hashes of a dataset's cells, for those whose values or name identify them."""

    values: np.ndarray
    names: np.ndarray

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        names = data.cell_names[:0] if has_serial_names(data.cell_names) else data.cell_names
        value_hashes = [np.zeros(0, np.uint64)]
        with suppress(InputError):  # there is no usable matrix
            gene_hashes = _hash_names(data.genes)
            value_hashes += [_hash_rows(block, gene_hashes) for _, block in data.iter_chunks()]
        return cls(np.unique(np.concatenate(value_hashes)), _hash_names(names))


def _hash_names(names: Sequence[str] | pd.Index) -> np.ndarray:
    return pd.util.hash_array(np.asarray(names, object))


def _hash_rows(block: sparse.csr_matrix, gene_hashes: np.ndarray) -> np.ndarray:
    """Hash each cell's highly expressed genes and their relative levels. Cells with too few are omitted."""
    maxima = np.repeat(block.max(axis=1).toarray().ravel(), np.diff(block.indptr))
    levels = (np.maximum(block.data, 0) * _QUANTISATION_SCALE / np.where(maxima > 0, maxima, 1)).astype(np.uint64)
    quantised = sparse.csr_matrix((levels, block.indices, block.indptr), block.shape)
    return (quantised @ gene_hashes)[(quantised > 0).getnnz(axis=1) >= _MIN_HASHED_GENES]


def find_overlaps(datasets: Sequence[CellHashes]) -> np.ndarray:
    """Return a datasets × datasets mask of those that share cells."""
    by_values = _compute_shared_fractions([hashes.values for hashes in datasets]) >= _MIN_SHARED_VALUES
    return by_values | (_compute_shared_fractions([hashes.names for hashes in datasets]) >= _MIN_SHARED_NAMES)


def _compute_shared_fractions(hash_sets: list[np.ndarray]) -> np.ndarray:
    sizes = np.array([len(hashes) for hashes in hash_sets], np.intp)
    codes, distinct_hashes = pd.factorize(np.concatenate([np.zeros(0, np.uint64), *hash_sets]))
    indicator = sparse.csr_matrix(
        (np.ones(len(codes)), codes, np.append(0, sizes.cumsum())), (len(sizes), len(distinct_hashes))
    )
    return (indicator @ indicator.T).toarray() / np.maximum(np.minimum.outer(sizes, sizes), 1)

"""Recognition of cells by their values, for datasets whose cell names may be given to other cells by the next save."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError
from cellplasticity.io.readers.h5ad import make_index_unique
from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.threads import imap_parallel

_N_PROBE_GENES = 128
# With fewer shared probe genes, different cells often have equal ranks.
_MIN_PROBE_GENES = 8
_N_SAMPLED_CELLS = 1000
# Names still hold if this fraction of the sampled cells is most similar to the cell of the same name.
_MIN_CONFIRMED_FRACTION = 0.9


def make_unique_names(names: pd.Index) -> pd.Index:
    """Return `names` as strings, with the suffixes that the viewer gives to duplicates."""
    return make_index_unique(names.astype(str).astype(object))


def has_serial_names(names: pd.Index) -> bool:
    """Return whether `names` may depend on row order: they repeat, or differ only in digits, as "17" and "cell_17"."""
    stems = [re.sub(r"\d+", "", str(name)) for name in names[:_N_SAMPLED_CELLS]]
    return 2 * len(set(stems)) <= len(stems) or names.has_duplicates


@dataclass(frozen=True)
class CellProfiles:
    """Each cell's ranks of a few highly expressed genes. They survive normalisation, a log and most gene filters."""

    names: pd.Index
    genes: pd.Index
    # Cells × genes.
    ranks: np.ndarray

    @classmethod
    def from_dataset(cls, data: Dataset, genes: pd.Index | None = None) -> Self:
        """Rank those of `genes` that `data` has, or else its own probe genes. Without a matrix there are no genes."""
        names = make_unique_names(data.cell_names)
        try:
            all_genes = pd.Index(data.genes)
        except InputError:
            return cls(names, pd.Index([]), np.empty((data.n_cells, 0), np.uint8))
        if genes is None:
            sample = data.read_values(np.arange(min(data.n_cells, _N_SAMPLED_CELLS)))
            columns = np.argsort(-np.ravel(abs(sample).sqrt().sum(axis=0)), kind="stable")[:_N_PROBE_GENES]
        else:
            columns = np.flatnonzero(all_genes.isin(genes))
        ranks = imap_parallel(lambda chunk: _rank_columns(chunk[1], columns), data.iter_chunks())
        return cls(names, all_genes[columns], np.concatenate(list(ranks)))

    def find_rows(self, data: Dataset) -> np.ndarray:
        """Return the row of each of these cells in `data`, or -1 where it is absent or cannot be told from another.

        A cell with unique ranks is matched by them. The others are matched by name, if the values confirm the names.
        """
        current = self.from_dataset(data, self.genes)
        rows_by_name = current.names.get_indexer(self.names)
        if len(current.genes) < _MIN_PROBE_GENES:
            return rows_by_name
        ranks = _rank_columns(sparse.csr_matrix(self.ranks, dtype=np.float32), self.genes.get_indexer(current.genes))
        keys, current_keys = (pd.util.hash_pandas_object(pd.DataFrame(r), index=False) for r in (ranks, current.ranks))
        rows = _match_unique_keys(keys, current_keys)
        if (rows != rows_by_name)[rows >= 0].any():
            return rows
        is_pending = (rows < 0) & (rows_by_name >= 0)
        are_names_valid = _are_rows_nearest(ranks[is_pending], current.ranks, rows_by_name[is_pending])
        return rows_by_name if are_names_valid else rows


def _rank_columns(block: sparse.csr_matrix, columns: np.ndarray) -> np.ndarray:
    """Return dense ranks from 0 within each row of `block[:, columns]`. Equal values share a rank."""
    slots = np.full(block.shape[1], len(columns), np.uint8)
    slots[columns] = np.arange(len(columns))
    ranks = np.empty((block.shape[0], len(columns)), np.uint8)
    _rank_slots(*get_csr_arrays(block), slots, ranks)
    return ranks


@compile_kernel()
def _rank_slots(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, slots: np.ndarray, ranks: np.ndarray
) -> None:
    """Fill `ranks`. `slots` has each column's index in a row of `ranks`, or that row's length for unranked columns."""
    n_slots = ranks.shape[1]
    values, row_ranks = np.empty(n_slots + 1, np.float32), np.empty(n_slots, np.int32)
    is_counted = np.empty(n_slots, np.int32)
    for row in range(len(ranks)):
        for slot in range(n_slots):
            values[slot], row_ranks[slot], is_counted[slot] = 0, 0, 0
        for entry in range(indptr[row], indptr[row + 1]):
            values[slots[indices[entry]]] = data[entry]
        # Each distinct value raises the rank of all larger ones. The inner loop is vectorised, unlike a sort.
        for first in range(n_slots):
            if not is_counted[first]:
                value = values[first]
                for slot in range(n_slots):
                    row_ranks[slot] += values[slot] > value
                    is_counted[slot] |= values[slot] == value
        for slot in range(n_slots):
            ranks[row, slot] = row_ranks[slot]


def _match_unique_keys(keys: pd.Series, current_keys: pd.Series) -> np.ndarray:
    """Return each key's position in `current_keys`, or -1 unless it occurs exactly once in both."""
    unique_keys = current_keys.drop_duplicates(keep=False)
    rows = np.append(unique_keys.index, -1)[pd.Index(unique_keys).get_indexer(keys)]
    return np.where(keys.duplicated(keep=False), -1, rows)


def _are_rows_nearest(ranks: np.ndarray, current_ranks: np.ndarray, rows: np.ndarray) -> bool:
    """Return whether the cells in `ranks` correlate best with their own `rows` of `current_ranks`, among a sample."""
    if not len(rows):
        return True
    sampled = slice(None, None, 1 + len(rows) // _N_SAMPLED_CELLS)
    other_ranks = current_ranks[:: 1 + len(current_ranks) // _N_SAMPLED_CELLS]
    earlier, namesakes, others = map(_standardise_rows, (ranks[sampled], current_ranks[rows[sampled]], other_ranks))
    is_nearest = (earlier * namesakes).sum(axis=1) >= (earlier @ others.T).max(axis=1) - 1e-9
    return bool(is_nearest.mean() >= _MIN_CONFIRMED_FRACTION)


def _standardise_rows(ranks: np.ndarray) -> np.ndarray:
    centred = ranks - ranks.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)

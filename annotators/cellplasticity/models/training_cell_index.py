"""Identification of training cells by their values, independently of their names and normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import xxhash
from scipy import sparse

from cellplasticity.models.classifier import Cells
from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.thinning import hash_splitmix64

# The most frequently detected genes are split into separately hashed bands, so that a match survives missing genes.
_N_BANDS, _BAND_GENES, _MIN_BAND_ENTRIES, _MIN_MATCHING_BANDS = 16, (8, 24), 6, 3
_CHECKSUM_TOLERANCE = 1e-5


@compile_kernel()
def _hash_rows(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, gene_keys: np.ndarray) -> np.ndarray:
    keys = np.zeros(len(indptr) - 1, np.uint64)
    for row in range(len(keys)):
        genes, values = indices[indptr[row] : indptr[row + 1]], data[indptr[row] : indptr[row + 1]]
        key = gene_keys[genes[0]] if len(genes) else np.uint64(0)
        for entry in range(1, len(genes)):
            is_increase = np.uint64(values[entry] > values[entry - 1])
            key += hash_splitmix64(np.uint64(2) * gene_keys[genes[entry]] + is_increase)
        keys[row] = key
    return keys


def hash_gene_names(genes: Sequence[str]) -> np.ndarray:
    """Return a case-insensitive hash of each name. Unlike an index, it does not depend on the other genes."""
    return np.array([xxhash.xxh3_64_intdigest(gene.casefold().encode()) for gene in genes], np.uint64)


def hash_cell_contents(values: sparse.csr_matrix, gene_keys: np.ndarray) -> np.ndarray:
    """Hash each row's detected genes and which entries exceed their predecessor. Normalisation changes neither."""
    if len(gene_keys) != values.shape[1]:
        raise ValueError(f"Expected values on {len(gene_keys)} genes, and got {values.shape[1]}.")
    return _hash_rows(*get_csr_arrays(values), gene_keys)


def compute_checksums(cells: Cells) -> np.ndarray:
    """Return a random projection of each cell, to distinguish cells with equal hashes, as on a small gene panel."""
    return cells.values @ np.random.default_rng(0).random(cells.values.shape[1]) / cells.totals


def is_same_cell(keys: np.ndarray, sums: np.ndarray, other_keys: np.ndarray, other_sums: np.ndarray) -> np.ndarray:
    return (keys == other_keys) & np.isclose(sums, other_sums, rtol=_CHECKSUM_TOLERANCE, atol=_CHECKSUM_TOLERANCE)


@dataclass(frozen=True)
class TrainingCellIndex:
    """A lookup of training cells by content.

    `contents` are their sorted `hash_cell_contents`. In a format-1 model the other fields are None.
    """

    contents: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    gene_keys: np.ndarray | None = None
    checksums: np.ndarray | None = None
    # Each gene's band, or -1, and the bands × cells hashes. A hash is 0 if it has too few entries or is not unique.
    gene_bands: np.ndarray | None = None
    band_hashes: np.ndarray | None = None

    @classmethod
    def from_cells(cls, cells: Cells, gene_keys: np.ndarray) -> Self:
        n_genes = cells.values.shape[1]
        band_size = int(np.clip(n_genes // _N_BANDS, *_BAND_GENES))
        detections = np.bincount(cells.values.indices, minlength=n_genes)
        top_genes = np.argsort(-detections, kind="stable")[: band_size * _N_BANDS]
        gene_bands = np.full(n_genes, -1, np.int8)
        gene_bands[top_genes] = np.arange(len(top_genes)) // band_size
        band_hashes = _hash_bands(*get_csr_arrays(cells.values), gene_bands)
        for hashes in band_hashes:
            _, unique_indices, hash_counts = np.unique(hashes, return_inverse=True, return_counts=True)
            hashes[hash_counts[unique_indices] > 1] = 0
        return cls(
            hash_cell_contents(cells.values, gene_keys), gene_keys, compute_checksums(cells), gene_bands, band_hashes
        )

    def hash_cells(self, cells: Cells) -> np.ndarray:
        positions = np.arange(cells.values.shape[1], dtype=np.uint64)
        return hash_cell_contents(cells.values, positions if self.gene_keys is None else self.gene_keys)

    def find_cells(self, cells: Cells) -> np.ndarray:
        """Return each cell's index among the training cells, or -1."""
        keys = self.hash_cells(cells)
        first, last = (np.searchsorted(self.contents, keys, side) for side in ("left", "right"))
        indices = np.where(last > first, first, -1)
        if self.checksums is None or self.gene_bands is None:
            return indices
        if len(rows := np.flatnonzero(indices >= 0)):
            sums = compute_checksums(cells.take(rows))
            # Complex numbers sort by real and then imaginary part, so this searches by (hash, checksum).
            sort_keys = np.searchsorted(self.contents, self.contents) + 1j * self.checksums
            nearest = np.searchsorted(sort_keys, first[rows] + 1j * (sums - _CHECKSUM_TOLERANCE * (1 + np.abs(sums))))
            nearest = np.minimum(nearest, last[rows] - 1)
            indices[rows] = np.where(is_same_cell(keys[rows], sums, keys[rows], self.checksums[nearest]), nearest, -1)
        if (indices >= 0).all():
            return indices
        return np.where(indices >= 0, indices, self._find_by_bands(cells, self.gene_bands))

    @cached_property
    def _sorted_bands(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.band_hashes is not None
        order = np.argsort(self.band_hashes, axis=1)
        return np.take_along_axis(self.band_hashes, order, axis=1), order

    def _find_by_bands(self, cells: Cells, gene_bands: np.ndarray) -> np.ndarray:
        """Return the training cell that matches each cell in at least `_MIN_MATCHING_BANDS` bands, or -1."""
        votes = np.full((_N_BANDS, len(cells)), -1)
        for band, hashes in enumerate(_hash_bands(*get_csr_arrays(cells.values), gene_bands)):
            sorted_hashes, order = (table[band] for table in self._sorted_bands)
            positions = np.minimum(np.searchsorted(sorted_hashes, hashes), len(sorted_hashes) - 1)
            votes[band] = np.where((sorted_hashes[positions] == hashes) & (hashes != 0), order[positions], -1)
        votes.sort(axis=0)
        has_quorum = votes[_MIN_MATCHING_BANDS - 1 :] == votes[: 1 - _MIN_MATCHING_BANDS]
        return np.where(has_quorum, votes[_MIN_MATCHING_BANDS - 1 :], -1).max(axis=0, initial=-1)


@compile_kernel(error_model="numpy")
def _hash_bands(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, gene_bands: np.ndarray) -> np.ndarray:
    """Return bands × cells hashes of each band's detected genes and of the quantised ratios of consecutive values."""
    hashes, banded_entries = np.zeros((_N_BANDS, len(indptr) - 1), np.uint32), np.empty(len(gene_bands) + 1, np.uint64)
    for row in range(hashes.shape[1]):
        n_banded = 0
        # Collect the banded entries without branching, because band membership defeats branch prediction.
        for entry in range(indptr[row], indptr[row + 1]):
            banded_entries[n_banded] = entry
            n_banded += gene_bands[indices[entry]] >= 0
        keys = np.zeros(_N_BANDS, np.uint64)
        previous_values = np.ones(_N_BANDS, np.float32)
        entry_counts = np.zeros(_N_BANDS, np.int32)
        for entry in banded_entries[:n_banded]:
            band, value = gene_bands[indices[entry]], abs(data[entry])
            # No ratio of small integers lies on a quantisation boundary, so rounding error cannot change the step.
            step = int(61.803 * value / (value + previous_values[band]) + 0.37) if entry_counts[band] else 0
            keys[band] += hash_splitmix64(np.uint64(64 * indices[entry] + step))
            previous_values[band], entry_counts[band] = value, entry_counts[band] + 1
        for band in range(_N_BANDS):
            hashes[band, row] = keys[band] >> np.uint64(32) if entry_counts[band] >= _MIN_BAND_ENTRIES else 0
    return hashes

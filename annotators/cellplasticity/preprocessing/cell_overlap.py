"""Comparison of two matrices, to find whether they hold the same cells under any names and in any quantification."""

from functools import cached_property
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.genes import GeneIndex
from cellplasticity.dataset.orientation import BARCODE, is_common_gene
from cellplasticity.numerics.csr import compute_row_totals, replace_data

# Probes are the cells of one matrix that are looked up in another.
MIN_PROBES, _N_PROBES, _MAX_CANDIDATES_PER_PROBE = 10, 64, 100
_N_COMPARED_GENES, _MIN_COMPARED_GENES = 2000, 20
# A shallower barcode cannot be identified by its counts.
_MIN_TOTAL = 10
_MAX_EMPTY_TOTAL = 500
# Below this correlation of depths, barcodes with equal names are different cells, and their counts are not compared.
_MIN_DEPTH_CORRELATION = 0.2
# Independent samples give a median chi-squared of at least 0.45 for their gene totals.
_MAX_SHARED_CHI_SQUARED, _MIN_GENE_TOTAL, _MIN_TOTALLED_GENES = 0.1, 20, 50
_MAX_TAGS = 500


class CellOverlap(NamedTuple):
    """The probes of one matrix that another holds too, as pairs of rows."""

    rows: np.ndarray
    other_rows: np.ndarray
    # The fraction of all probes that they make up.
    fraction: float


class MatrixProfile:
    """A cells × features matrix, with the summaries by which it is compared with others."""

    def __init__(self, adata: ad.AnnData) -> None:
        self.adata, self.genes = adata, GeneIndex.from_var(adata.var)
        self.totals = np.maximum(np.nan_to_num(compute_row_totals(adata.X), posinf=0), 0)
        self.n_detected = np.diff(adata.X.indptr)
        # Weighting by squared depth gives the depth of a cell, even if most barcodes are empty droplets.
        cell_depth = np.sum(self.totals**3) / max(np.sum(self.totals**2), 1e-9)
        self.is_cell = self.totals >= min(cell_depth / 10, _MAX_EMPTY_TOTAL)
        cells = np.flatnonzero(self.is_cell)
        self.n_cells, self.probes = len(cells), np.unique(cells[np.arange(_N_PROBES) * len(cells) // _N_PROBES])

    @cached_property
    def has_counts(self) -> bool:
        return Dataset.from_anndata(self.adata).matrix_info.kind == "counts"

    @cached_property
    def has_dna_barcodes(self) -> bool:
        return bool(BARCODE.search(self.adata.obs_names[0]))

    @cached_property
    def has_only_tags(self) -> bool:
        """Whether the features may be antibodies, hashtags, peaks or junctions, rather than a transcriptome."""
        return len(self.genes.names) <= _MAX_TAGS or not any(map(is_common_gene, self.genes.ids + self.genes.names))

    @cached_property
    def _rows_by_barcode(self) -> pd.Series:
        """Rows, indexed by the DNA barcode in each name, which merging leaves intact, or else by the whole name."""
        rows = np.flatnonzero(self.totals >= _MIN_TOTAL)
        return _index_rows(rows, [hash("".join(BARCODE.findall(name)) or name) for name in self.adata.obs_names[rows]])

    @cached_property
    def _rows_by_checksum(self) -> pd.Series:
        """Rows, indexed by a checksum of their values above 2, which renaming and dropping rare genes leave intact."""
        values = self.adata.X
        # The bit pattern of a float is an exact integer, so the sum does not depend on the order of the genes.
        terms = np.where(values.data > 2, values.data.view(np.uint32) % np.uint32(1_000_003), np.uint32(0))
        checksums = compute_row_totals(replace_data(values, terms))
        return _index_rows(rows := np.flatnonzero(checksums), checksums[rows])

    @cached_property
    def _probe_keys(self) -> list[pd.Series]:
        return [rows[rows.isin(self.probes)] for rows in (self._rows_by_barcode, self._rows_by_checksum)]

    @cached_property
    def _gene_columns(self) -> np.ndarray:
        """The first column of each gene."""
        columns = np.flatnonzero(self.genes.column_to_gene >= 0)
        return columns[np.unique(self.genes.column_to_gene[columns], return_index=True)[1]]

    @cached_property
    def _gene_totals(self) -> np.ndarray:
        return (self.adata.X.T @ np.ones(self.adata.n_obs, np.float32))[self._gene_columns].astype(float)

    @cached_property
    def _compared_genes(self) -> np.ndarray:
        """Evenly spaced genes among those with enough counts."""
        genes = np.flatnonzero(self._gene_totals >= _MIN_GENE_TOTAL)
        return genes[:: len(genes) // _N_COMPARED_GENES + 1]

    def match_genes(self, other: MatrixProfile) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices, here and in `other`, of the compared genes that both have."""
        genes = self._compared_genes
        if self.genes.names == other.genes.names:
            return genes, genes
        indices = other.genes.get_indices(self.genes.ids[gene] for gene in genes)
        indices[indices < 0] = other.genes.get_indices(self.genes.names[gene] for gene in genes[indices < 0])
        return genes[indices >= 0], indices[indices >= 0]

    def match_barcodes(self, other: MatrixProfile) -> CellOverlap:
        """Return the probes whose barcode `other` has. Plates and slides reuse barcodes, so this is no proof."""
        rows, other_rows = _join_rows(self._probe_keys[0], other._rows_by_barcode)
        return CellOverlap(rows, other_rows, len(np.unique(rows)) / len(self.probes))

    def compute_depth_correlation(self, other: MatrixProfile, overlap: CellOverlap) -> float:
        """Return Spearman's correlation of the detected genes of paired rows. It is NaN if pairs are not one to one."""
        depths = pd.DataFrame({0: self.n_detected[overlap.rows], 1: other.n_detected[overlap.other_rows]})
        is_one_to_one = MIN_PROBES <= len(depths) < 1.2 * len(np.unique(overlap.rows))
        return float(depths.corr("spearman").to_numpy()[0, 1]) if is_one_to_one else np.nan

    def find_same_cells(self, other: MatrixProfile) -> CellOverlap | None:
        """Return the probes that `other` holds, or None if it holds too few to tell.

        Equal barcodes or checksums propose pairs of rows. A pair is one cell if no other proposed row of `other` is as
        similar to the probe, since two quantifications of a cell share their sampling noise.
        """
        proposals = [_join_rows(self._probe_keys[1], other._rows_by_checksum)]
        by_barcode = self.match_barcodes(other)
        if not self.compute_depth_correlation(other, by_barcode) < _MIN_DEPTH_CORRELATION:
            proposals.append((by_barcode.rows, by_barcode.other_rows))
        overlaps = filter(None, (self._confirm_pairs(other, *proposal) for proposal in proposals))
        return max(overlaps, key=lambda overlap: overlap.fraction, default=None)

    def _confirm_pairs(self, other: MatrixProfile, rows: np.ndarray, other_rows: np.ndarray) -> CellOverlap | None:
        probes, probe_indices = np.unique(rows, return_inverse=True)
        if len(probes) < MIN_PROBES or len((genes := self.match_genes(other))[0]) < _MIN_COMPARED_GENES:
            return None
        candidates, candidate_indices = np.unique(other_rows, return_inverse=True)
        similarities = self._compute_residuals(probes, genes[0]) @ other._compute_residuals(candidates, genes[1]).T
        is_same = similarities.argmax(axis=1)[probe_indices] == candidate_indices
        if is_same.sum() < max(MIN_PROBES, len(probes) / 2):
            return None
        return CellOverlap(rows[is_same], other_rows[is_same], is_same.sum() / len(self.probes))

    def _compute_residuals(self, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Return unit-length rows of variance-stabilised values, standardised by gene."""
        values = np.nan_to_num(self.adata.X[rows][:, self._gene_columns[genes]].toarray(), posinf=0).clip(0)
        values = np.sqrt(values / np.maximum(values.sum(axis=1, keepdims=True), 1e-9))
        values = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-6)
        values -= values.mean(axis=1, keepdims=True)
        return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-9)

    def has_same_molecules(self, other: MatrixProfile) -> bool:
        """Return whether gene totals agree more closely than sampling allows, as those of two bin sizes do."""
        genes, other_genes = self.match_genes(other)
        if len(genes) < _MIN_TOTALLED_GENES:
            return False
        totals, other_totals = self._gene_totals[genes], np.maximum(other._gene_totals[other_genes], 0)
        sums, share = totals + other_totals, np.median(totals / (totals + other_totals))
        chi_squared = np.median((totals - share * sums) ** 2 / sums) / max(share * (1 - share), 1e-12)
        return bool(share < 1 and chi_squared < _MAX_SHARED_CHI_SQUARED and self.has_counts and other.has_counts)

    def compute_unmatched_fraction(self, other: MatrixProfile) -> float:
        return 1 - len(self.match_genes(other)[0]) / max(len(self._compared_genes), 1)


def _index_rows(rows: np.ndarray, keys: np.ndarray | list[int]) -> pd.Series:
    return pd.Series(rows, np.asarray(keys, np.int64)).sort_index()


def _join_rows(rows: pd.Series, other_rows: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return all pairs of values with equal keys in two results of `_index_rows`, but for very common keys."""
    starts, ends = (np.searchsorted(other_rows.index, rows.index, side) for side in ("left", "right"))
    lengths = np.where(ends - starts > _MAX_CANDIDATES_PER_PROBE, 0, ends - starts)
    offsets = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return np.repeat(rows.to_numpy(), lengths), other_rows.to_numpy()[np.repeat(starts, lengths) + offsets]

"""One matrix of a dataset, converted to linear-scale cells × genes values."""

from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xxhash
from scipy import sparse

from cellplasticity.dataset.cached_matrix import CachedMatrix
from cellplasticity.dataset.genes import GeneIndex, find_gene_features
from cellplasticity.dataset.matrices import VALUES_PER_CHUNK, Matrix
from cellplasticity.dataset.matrix_scale import MatrixInfo, undo_log
from cellplasticity.dataset.matrix_selection import choose_matrix
from cellplasticity.dataset.orientation import has_genes_in_obs
from cellplasticity.dataset.part_digests import MatrixHasher
from cellplasticity.dataset.sources import RAW, FileSource, Source
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.filesystem.cache import load_cached_arrays, save_cached_arrays
from cellplasticity.messages import HostText
from cellplasticity.numerics.column_mapping import remap_columns
from cellplasticity.numerics.csr import (
    compute_row_totals,
    get_csr_arrays,
    is_canonical_and_positive,
    replace_data,
    view_read_only,
)
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.threads import imap_parallel

MAX_GENES = 500_000
# A matrix with at most this many stored values (about 1 GB) is cached in memory after the first pass.
MAX_CACHED_VALUES = 130_000_000

Chunk = tuple[np.ndarray, sparse.csr_matrix]


class ExpressionKey(NamedTuple):
    """The arguments of an `Expression` besides its source. None detects the matrix or the column of gene names."""

    matrix: str | None = None
    gene_key: str | None = None
    unmeasured_genes: frozenset[str] = frozenset()


class MatrixSummary(NamedTuple):
    """What one pass over the matrix computes. The field names are also the keys in the cache file."""

    # Each cell's total, number of nonzero genes, and checksum.
    totals: np.ndarray
    detected: np.ndarray
    signatures: np.ndarray
    # The hash of the matrix kind, gene names, gene ids and values.
    digest: str


def compute_per_10k_factors(block: sparse.csr_matrix) -> np.ndarray:
    """Return the factor that scales each row to a total of 10,000."""
    return 1e4 / np.maximum(compute_row_totals(block), 1e-12)


class Expression:
    """A matrix with any log transform undone, non-gene features dropped and duplicate genes summed.

    A cell with a NaN or infinite value, or a negative value in an unscaled matrix, is set to all zeros.
    """

    def __init__(
        self,
        source: Source,
        matrix_name: str | None,
        gene_key: str | None,
        unmeasured_genes: frozenset[str] = frozenset(),
    ) -> None:
        self._source, self._matrix_name, self._gene_key = source, matrix_name, gene_key
        self._unmeasured_genes = unmeasured_genes
        # Opening may convert the whole matrix, and the one that is selected is usually the last that was sampled.
        self._open_matrix = lru_cache(maxsize=1)(source.open_matrix)
        self._detections: dict[str, np.ndarray] = {}
        self._cached_chunks: list[Chunk] | None = None
        self._summary: MatrixSummary | None = None

    def __reduce__(self) -> tuple[type[Expression], tuple[object, ...]]:
        return Expression, (self._source, self.info.source, self._gene_key, self._unmeasured_genes)

    @cached_property
    def info(self) -> MatrixInfo:
        if has_genes_in_obs(self._source.obs, self._source.read_var("X")):
            raise InputError(
                t"The dataset is transposed: its cells are named like genes ({format_names(self._source.obs.index[:3])}"
                t"). Transpose it, which {HostText('`prepare`', panel='prepare')} does."
            )
        names = self._source.list_matrix_names()
        masks = {
            is_raw: find_gene_features(self._source.read_var(RAW if is_raw else "X"))
            for is_raw in {matrix_name == RAW for matrix_name in names}
        }
        if (max_gene_count := max((mask.sum() for mask in masks.values()), default=0)) > MAX_GENES:
            raise InputError(f"The dataset has {max_gene_count:,} features, over the limit of {MAX_GENES:,} genes.")
        gene_masks = {name: masks[name == RAW] for name in names}
        return choose_matrix(self._source, self._matrix_name, gene_masks, self._open_matrix)

    @cached_property
    def genes(self) -> GeneIndex:
        var = self._source.read_var(self.info.source)
        if self.info.source == RAW:
            var = _merge_main_var(var, self._source.read_var("X"))
        return GeneIndex.from_var(var, self._gene_key, self._unmeasured_genes, self.info.unmeasured_columns)

    @cached_property
    def _matrix(self) -> Matrix:
        return self._open_matrix(self.info.source)

    def iter_chunks(self, rows: np.ndarray) -> Iterator[Chunk]:
        """Yield (row indices, values) for the ascending `rows`. The values may be read-only."""
        if self._cached_chunks is None and len(rows) < self._matrix.shape[0]:
            yield from self._map_chunks(lambda chunk: (chunk[0], self._clean_block(chunk[1])), rows)
            return
        for chunk_rows, block in self._iter_all_chunks():
            selected_rows = rows[slice(*np.searchsorted(rows, [chunk_rows[0], chunk_rows[-1] + 1]))]
            if len(selected_rows) == len(chunk_rows):
                # A shallow copy protects a cached chunk from assignments to its attributes.
                yield chunk_rows, copy(block)
            elif len(selected_rows):
                yield selected_rows, block[selected_rows - chunk_rows[0]]

    def read_columns(self, genes: np.ndarray) -> sparse.csr_matrix:
        """Return all cells × `genes`, reading only those columns if the storage allows it."""
        if not (isinstance(self._matrix, CachedMatrix) and self._matrix.has_fast_column_access):
            return sparse.vstack([block[:, genes] for _, block in self._iter_all_chunks()], format="csr")
        unique_genes, order = np.unique(genes, return_inverse=True)
        stored_columns = np.flatnonzero(np.isin(self.genes.column_to_gene, unique_genes))
        block = self._matrix.read_columns(stored_columns).tocsr()
        if self.info.log_base:
            block.data = undo_log(block.data, self.info.log_base)
        # Zero the unusable cells. Any NaN in a usable cell belongs to one of `blank_columns`.
        block.data[np.isnan(block.data) | np.repeat(self.summary.detected == 0, np.diff(block.indptr))] = 0
        output_columns = np.searchsorted(unique_genes, self.genes.column_to_gene[stored_columns]).astype(np.int32)
        shape = (block.shape[0], len(unique_genes))
        block = sparse.csr_matrix((block.data, output_columns[block.indices], block.indptr), shape)
        block.eliminate_zeros()
        block.sum_duplicates()
        return block if np.array_equal(unique_genes, genes) else block[:, order]

    def prepare_cache(self) -> None:
        """Write the gene-major copy and the summary to the disk cache, so that `read_columns` needs no full pass."""
        if isinstance(self._matrix, CachedMatrix):
            self._matrix.ensure_copy()
            self.summary  # noqa: B018

    @property
    def summary(self) -> MatrixSummary:
        """The summary from memory, from the disk cache, or from a full pass."""
        if self._load_summary() is None:
            deque(self._iter_all_chunks(), maxlen=0)
        assert self._summary is not None
        return self._summary

    def _load_summary(self) -> MatrixSummary | None:
        if self._summary is None and (path := self._get_summary_path()) and (arrays := load_cached_arrays(path)):
            self._summary = MatrixSummary(**arrays)._replace(digest=str(arrays["digest"]))  # type: ignore[arg-type]
        return self._summary

    def _get_summary_path(self) -> Path | None:
        if isinstance(self._source, FileSource) and self._matrix.n_stored > VALUES_PER_CHUNK:
            return self._source.get_cache_path("summary", self.info, self._gene_key, *sorted(self._unmeasured_genes))
        return None

    @cached_property
    def gene_means(self) -> np.ndarray:
        sums = np.zeros(len(self.genes.names))
        for _, block in self._iter_all_chunks():
            weights = np.ones(block.shape[0]) if self.info.kind == "scaled" else compute_per_10k_factors(block)
            sums += block.T @ weights
        return sums / max(int(np.count_nonzero(self.summary.detected)), 1)

    def count_detections(self, groupings: list[np.ndarray]) -> list[np.ndarray]:
        """Return groups × genes detection counts for each array of group codes. A code of -1 excludes a cell."""
        codes_by_hash = {xxhash.xxh3_128_hexdigest(codes.astype(np.int32)): codes for codes in groupings}
        # Only the latest request is cached, since successive analyses share their design.
        if (detections := self._detections).keys() != codes_by_hash.keys():
            n_genes = len(self.genes.names)
            detections = {key: np.zeros((codes.max() + 1, n_genes), np.int32) for key, codes in codes_by_hash.items()}
            for rows, block in self._iter_all_chunks():
                for key, codes in codes_by_hash.items():
                    _add_detections(*get_csr_arrays(block)[:2], codes[rows].astype(np.int32), detections[key])
            self._detections = detections
        return [detections[xxhash.xxh3_128_hexdigest(codes.astype(np.int32))] for codes in groupings]

    @cached_property
    def _signature_weights(self) -> np.ndarray:
        return np.array([1 + xxhash.xxh32_intdigest(name.encode()) / 2**32 for name in self.genes.names])

    @cached_property
    def _has_one_column_per_gene(self) -> bool:
        return len(self.genes.names) == len(self.genes.column_to_gene)

    def _iter_all_chunks(self) -> Iterator[Chunk]:
        """Yield every chunk. A complete pass also computes the summary, and caches the chunks if they fit."""
        if self._cached_chunks is not None:
            yield from self._cached_chunks
            return
        chunks, cell_summaries, hasher = [], [], MatrixHasher()
        needs_summary, should_cache = self._load_summary() is None, self._matrix.n_stored <= MAX_CACHED_VALUES

        def process_chunk(chunk: Chunk) -> tuple[np.ndarray, sparse.csr_matrix, tuple[np.ndarray, ...]]:
            block = self._clean_block(chunk[1])
            return chunk[0], block, self._summarise_cells(block) if needs_summary else ()

        for rows, block, cell_summary in self._map_chunks(process_chunk, np.arange(self._matrix.shape[0])):
            if should_cache:
                chunks.append((rows, block))
            if needs_summary:
                hasher.update(block)
                cell_summaries.append(cell_summary)
            yield rows, block
        if needs_summary:
            totals, detected, signatures = map(np.concatenate, zip(*cell_summaries, strict=True))
            digest = hasher.compute_digest(self.info.kind, *self.genes.names, *self.genes.ids)
            self._summary = MatrixSummary(totals, detected, signatures, digest)
            if (path := self._get_summary_path()) and not path.exists():
                save_cached_arrays(path, self._summary._asdict() | {"digest": np.array(digest)})
        if should_cache:
            self._cached_chunks = chunks

    def _summarise_cells(self, block: sparse.csr_matrix) -> tuple[np.ndarray, ...]:
        """Return the per-cell fields of `MatrixSummary`."""
        totals, signatures = np.empty((2, block.shape[0]))
        _sum_weighted_rows(*get_csr_arrays(block), self._signature_weights, totals, signatures)
        return totals, np.diff(block.indptr), signatures

    def _map_chunks[Outcome](self, function: Callable[[Chunk], Outcome], rows: np.ndarray) -> Iterator[Outcome]:
        """Apply `function` to the stored chunks of `rows`, in threads if they are likely to be several."""
        is_large = self._matrix.n_stored * len(rows) > VALUES_PER_CHUNK * self._matrix.shape[0]
        return (imap_parallel if is_large else map)(function, self._read_chunks(rows))

    def _read_chunks(self, rows: np.ndarray) -> Iterator[Chunk]:
        """Yield the stored values of `rows`, before `_clean_block`."""
        start = 0
        for block in self._matrix.iter_row_blocks(rows) if len(rows) else ():
            yield rows[start : start + block.shape[0]], block
            start += block.shape[0]

    def _clean_block(self, block: sparse.csr_matrix) -> sparse.csr_matrix:
        """Return the values of the stored `block` as the class describes them, in read-only arrays."""
        if self.info.log_base:
            block.data = undo_log(block.data, self.info.log_base)
        if not (self._has_one_column_per_gene and is_canonical_and_positive(block)):
            block = self._zero_invalid_rows(block)
            block = remap_columns(block, self.genes.column_to_gene, len(self.genes.names), signed=True)
        block.data, block.indices, block.indptr = map(view_read_only, (block.data, block.indices, block.indptr))
        block.has_canonical_format = True
        return block

    def _zero_invalid_rows(self, block: sparse.csr_matrix) -> sparse.csr_matrix:
        """Zero each row that has an invalid value for a gene. NaN is valid in `blank_columns`."""
        is_valid = np.isfinite(block.data) & ((block.data >= 0) | (self.info.kind == "scaled"))
        entries = np.flatnonzero(~is_valid)
        columns = block.indices[entries]
        is_blank = np.isnan(block.data[entries]) & np.isin(columns, self.info.blank_columns)
        entries = entries[(self.genes.column_to_gene[columns] >= 0) & ~is_blank]
        if not len(entries):
            return block
        is_invalid_row = np.zeros(block.shape[0], bool)
        is_invalid_row[np.searchsorted(block.indptr, entries, side="right") - 1] = True
        return replace_data(block, np.where(np.repeat(is_invalid_row, np.diff(block.indptr)), 0, block.data))


@compile_kernel()
def _sum_weighted_rows(
    indptr: np.ndarray,
    genes: np.ndarray,
    data: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    weighted_sums: np.ndarray,
) -> None:
    """Fill `sums` and `weighted_sums` for a CSR matrix, in float64. Stored checksums fix the order of summation."""
    for row in range(len(sums)):
        total, weighted_total = 0.0, 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            total += data[entry]
            weighted_total += data[entry] * weights[genes[entry]]
        sums[row], weighted_sums[row] = total, weighted_total


@compile_kernel()
def _add_detections(indptr: np.ndarray, genes: np.ndarray, codes: np.ndarray, detections: np.ndarray) -> None:
    """Add each row of a CSR pattern to the row of `detections` that its entry of `codes` indexes, unless that is -1."""
    for row, code in enumerate(codes):
        if code >= 0:
            for entry in range(indptr[row], indptr[row + 1]):
                detections[code, genes[entry]] += 1


def _merge_main_var(raw_var: pd.DataFrame, var: pd.DataFrame) -> pd.DataFrame:
    """Add to `raw_var` the columns that only `var` has. Symbols and feature types are often added after raw is set."""
    if not (raw_var.index.is_unique and var.index.is_unique):
        return var if raw_var.index.equals(var.index) else raw_var
    if raw_var.index.astype(str).str.isdigit().all() and len(raw_var) != len(var):
        return raw_var
    return raw_var.join(var[var.columns.difference(raw_var.columns)])

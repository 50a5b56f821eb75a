"""A compact, verified, gene-major copy of a matrix, which processes share through the page cache.

Cells are partitioned into bands, so that a cell's offset within its band fits in two bytes. A run is one gene's entries
in one band, of one width: narrow (an integer up to 255, one byte) or wide (any other value, four bytes). The segments
of the `BlockFile` hold the runs, then each run's start and length, each cell's entry count, and the footer.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from cellplasticity.dataset.matrices import VALUES_PER_CHUNK, ColumnMajorMatrix, Matrix, split_by_size
from cellplasticity.io.filesystem.block_file import BLOCK_BYTES, BlockFile, round_up_to_blocks
from cellplasticity.numerics.jit import compile_kernel

VALUES_PER_BAND = 20_000_000
_ENTRY_TYPES = tuple(np.dtype([("cell", "<u2"), ("value", value)]) for value in ("u1", "<f4"))
_ENTRY_BYTES = np.array([entry_type.itemsize for entry_type in _ENTRY_TYPES])
# `start` is in bytes and `length` in entries.
_RUN = np.dtype([("start", "<i8"), ("length", "<i4")])
_ROW_SIZE, _FOOTER_VALUE = np.dtype("<i4"), np.dtype("<i8")
# This bounds the buffer, since each run takes at least one block.
_RUNS_PER_READ = 4096


def encode_gene_major(matrix: Matrix) -> Iterator[tuple[list[np.ndarray], float]]:
    """Yield the file as (segments, fraction of `matrix` read so far)."""
    n_cells, n_genes = matrix.shape
    bits = int(np.clip(np.log2(VALUES_PER_BAND * n_cells / (matrix.n_stored + 1)), 0, 16))
    runs, row_sizes = np.zeros(_get_run_table_shape(n_cells, n_genes, bits), _RUN), np.zeros(n_cells, _ROW_SIZE)
    n_bytes = 0
    for tile, first_cell, first_gene, fraction_read in _iter_tiles(matrix, 1 << bits):
        tile.sort_indices()
        first_band, n_bands = first_cell >> bits, ((tile.shape[0] - 1) >> bits) + 1
        tile_runs = runs[first_gene : first_gene + tile.shape[1], first_band : first_band + n_bands]
        # The axes are width, band and gene. A band's runs are adjacent, so that reading its rows takes few reads.
        lengths = np.zeros(tile_runs.shape[::-1], np.int64)
        _count_entries(tile.indptr, tile.indices, tile.data, bits, lengths, row_sizes[first_cell:])
        offsets = lengths.reshape(2, -1).cumsum(axis=1).reshape(lengths.shape) - lengths
        narrow, wide = map(np.empty, lengths.sum(axis=(1, 2)), _ENTRY_TYPES, strict=True)
        for width, entries in enumerate((narrow, wide)):
            tile_runs["start"][..., width] = n_bytes + offsets[width].T * entries.itemsize
            n_bytes += round_up_to_blocks(entries.nbytes)
        tile_runs["length"] = lengths.T
        _encode_entries(tile.indptr, tile.indices, tile.data, bits, offsets, narrow, wide)
        yield [narrow, wide], fraction_read
    row_sizes_start = n_bytes + round_up_to_blocks(runs.nbytes)
    yield [runs, row_sizes, np.array([n_cells, n_genes, bits, n_bytes, row_sizes_start], _FOOTER_VALUE)], 1.0


def _get_run_table_shape(n_cells: int, n_genes: int, bits: int) -> tuple[int, int, int]:
    return n_genes, ((n_cells - 1) >> bits) + 1, 2


def _iter_tiles(matrix: Matrix, n_rows_per_tile: int) -> Iterator[tuple[sparse.csc_matrix, int, int, float]]:
    """Yield (tile, first cell, first gene, fraction read), covering `matrix` in one pass in its storage order."""
    if isinstance(matrix, ColumnMajorMatrix):
        n_values_read = 0
        for genes in split_by_size(matrix.major_axis_sizes + 1, VALUES_PER_BAND):
            n_values_read += (tile := matrix.read_columns(np.arange(genes.start, genes.stop))).nnz
            yield tile, 0, genes.start, (n_values_read + 1) / (matrix.n_stored + 1)
        return
    for first_row in range(0, n_cells := matrix.shape[0], n_rows_per_tile):
        rows = np.arange(first_row, min(first_row + n_rows_per_tile, n_cells))
        tile = sparse.vstack(list(matrix.iter_row_blocks(rows)), format="csr").tocsc()
        yield tile, first_row, 0, (rows[-1] + 1) / n_cells


class GeneMajorMatrix:
    """A `Matrix` backed by a file from `encode_gene_major`. Opening or reading a damaged part raises OSError."""

    def __init__(self, path: Path) -> None:
        self.file = BlockFile(path)
        footer = self.file.read_array(self.file.n_bytes - BLOCK_BYTES, _FOOTER_VALUE, 5).tolist()
        n_cells, n_genes, self._bits, self._run_table_start, row_sizes_start = footer
        self._run_table_shape = _get_run_table_shape(n_cells, n_genes, self._bits)
        self._row_sizes = self.file.read_array(row_sizes_start, _ROW_SIZE, n_cells)
        self.shape, self.n_stored = (n_cells, n_genes), int(self._row_sizes.sum(dtype=np.int64))

    def _read_run_table(self, genes: np.ndarray) -> np.ndarray:
        """Return the runs of `genes`, by gene, band and width."""
        _, n_bands, n_widths = self._run_table_shape
        gene_bytes = n_bands * n_widths * _RUN.itemsize
        starts = self._run_table_start + genes.astype(np.int64) * gene_bytes
        buffer, offsets = self.file.read_ranges(starts, np.full(len(genes), gene_bytes))
        indices_within_gene = np.arange(n_bands * n_widths).reshape(n_bands, n_widths)
        return buffer.view(_RUN)[offsets[:, None, None] // _RUN.itemsize + indices_within_gene]

    def _read_runs(self, runs: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return (narrow and wide entries, each run's first index in them). The last axis of `runs` is the width."""
        buffer, offsets = self.file.read_ranges(runs["start"], runs["length"] * _ENTRY_BYTES)
        return [buffer.view(entry_type) for entry_type in _ENTRY_TYPES], offsets // _ENTRY_BYTES

    def read_columns(self, columns: np.ndarray) -> sparse.csc_matrix:
        """Read `columns` with NumPy only: loading a numba kernel would delay the viewer's first gene request."""
        runs = self._read_run_table(columns)
        indptr = np.append(0, np.cumsum(runs["length"].sum(axis=(1, 2))))
        cells, values, end = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32), 0
        for gene_slice in split_by_size(np.count_nonzero(runs["length"], axis=(1, 2)), _RUNS_PER_READ):
            entries_by_width, starts = self._read_runs(runs[gene_slice])
            _, bands, widths = nonempty_indices = np.nonzero(lengths := runs[gene_slice]["length"])
            fields = (bands, widths, starts[nonempty_indices], lengths[nonempty_indices])
            for band, width, start, length in zip(*(field.tolist() for field in fields), strict=True):
                entries, target_slice = entries_by_width[width][start : start + length], slice(end, end := end + length)
                cells[target_slice], values[target_slice] = entries["cell"], entries["value"]
                cells[target_slice] += band << self._bits
        return sparse.csc_matrix((values, cells, indptr), (self.shape[0], len(columns)))

    def iter_row_blocks(self, rows: np.ndarray) -> Iterator[sparse.csr_matrix]:
        runs = self.file.read_array(self._run_table_start, _RUN, math.prod(self._run_table_shape))
        runs, loaded_band = runs.reshape(self._run_table_shape), None
        for row_slice in split_by_size(self._row_sizes[rows] + 1, VALUES_PER_CHUNK):
            indptr = np.append(0, np.cumsum(self._row_sizes[block_rows := rows[row_slice].astype(np.int64)]))
            genes, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32)
            for band in np.unique(row_bands := block_rows >> self._bits):
                if band != loaded_band:
                    ((narrow, wide), starts), loaded_band = self._read_runs(runs[:, band]), band
                    stops = starts + runs[:, band]["length"]
                is_in_band = row_bands == band
                band_offsets = block_rows[is_in_band] - (band << self._bits)
                _gather_rows(narrow, wide, starts, stops, band_offsets, indptr[:-1][is_in_band], genes, values)
            yield sparse.csr_matrix((values, genes, indptr), (len(block_rows), self.shape[1]))


@compile_kernel(inline="always")
def _is_narrow(value: float) -> bool:
    return 0 <= value <= 255 and value == int(value)


@compile_kernel()
def _count_entries(
    indptr: np.ndarray, cells: np.ndarray, values: np.ndarray, bits: int, lengths: np.ndarray, row_sizes: np.ndarray
) -> None:
    """Add the numbers of a CSC tile's entries to `lengths`, by width, band and gene, and to `row_sizes`."""
    for gene in range(len(indptr) - 1):
        for entry in range(indptr[gene], indptr[gene + 1]):
            lengths[0 if _is_narrow(values[entry]) else 1, cells[entry] >> bits, gene] += 1
            row_sizes[cells[entry]] += 1


@compile_kernel()
def _encode_entries(
    indptr: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    bits: int,
    ends: np.ndarray,
    narrow: np.ndarray,
    wide: np.ndarray,
) -> None:
    """Write a CSC tile's entries to `narrow` and `wide`, advancing the write cursors `ends` of their runs."""
    for gene in range(len(indptr) - 1):
        for entry in range(indptr[gene], indptr[gene + 1]):
            cell, value = cells[entry], values[entry]
            band, band_offset, width = cell >> bits, cell & ((1 << bits) - 1), 0 if _is_narrow(value) else 1
            end = ends[width, band, gene]
            ends[width, band, gene] += 1
            if width:
                wide[end]["cell"], wide[end]["value"] = band_offset, value
            else:
                narrow[end]["cell"], narrow[end]["value"] = band_offset, int(value)


@compile_kernel(inline="always")
def _gather_run(
    entries: np.ndarray,
    span: tuple[int, int],
    output_rows: np.ndarray,
    ends: np.ndarray,
    gene: int,
    genes: np.ndarray,
    values: np.ndarray,
) -> None:
    """Append one run's entries with band offsets in `span` to their CSR rows, advancing the write cursors `ends`."""
    low, high = 0, len(entries)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if entries[middle]["cell"] < span[0] else (low, middle)
    for entry in entries[low:]:
        if entry["cell"] > span[1]:
            break
        output_row = output_rows[entry["cell"]]
        if output_row >= 0 and ends[output_row] < len(genes):
            genes[ends[output_row]], values[ends[output_row]] = gene, entry["value"]
            ends[output_row] += 1


@compile_kernel()
def _gather_rows(
    narrow: np.ndarray,
    wide: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    band_offsets: np.ndarray,
    ends: np.ndarray,
    genes: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fill the CSR arrays `genes` and `values`, from the cursors `ends`, for one band's ascending `band_offsets`."""
    output_rows, span = np.full(1 << 16, -1, np.int32), (band_offsets[0], band_offsets[-1])
    output_rows[band_offsets] = np.arange(len(band_offsets))
    for gene in range(len(starts)):
        _gather_run(narrow[starts[gene, 0] : stops[gene, 0]], span, output_rows, ends, gene, genes, values)
        _gather_run(wide[starts[gene, 1] : stops[gene, 1]], span, output_rows, ends, gene, genes, values)

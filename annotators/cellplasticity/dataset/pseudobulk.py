"""Per-gene sums over pools of cells."""

from collections.abc import Callable
from itertools import batched

import numpy as np
from scipy import sparse

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel

# Where cells are in several pools, this many chunks are summed together, so that each visit to a pool adds many cells.
_MERGED_CHUNKS = 8


def compute_log2_fold_change(mean: np.ndarray, control_mean: np.ndarray) -> np.ndarray:
    """Return the log2 fold change as Seurat 4 defines it, from mean counts per 10,000."""
    return np.log2(mean + 1) - np.log2(control_mean + 1)


def compute_pool_sums(
    data: Dataset, pools: sparse.csr_matrix, on_chunk: Callable[[], None], with_detection: bool = False
) -> np.ndarray:
    """Return pools × genes × 2 sums of (counts, squared counts). `pools` is a cells × pools indicator and may overlap.

    If `with_detection` is set, the last axis is (counts, counts per 10,000, number of cells that detect the gene).
    `on_chunk` is called after each chunk of cells.
    """
    n_statistics, dtype = (3, np.float64) if with_detection else (2, np.float32)
    sums = np.zeros((pools.shape[1], data.n_genes, n_statistics), dtype)
    is_pooled = np.diff(pools.indptr) > 0
    factors = 1e4 / np.maximum(data.cell_totals, 1e-12)
    n_merged = _MERGED_CHUNKS if pools.nnz > 2 * is_pooled.sum() else 1
    for chunks in batched(data.iter_chunks(is_pooled), n_merged, strict=False):
        row_parts, blocks = zip(*chunks, strict=True)
        rows, block = np.concatenate(row_parts), sparse.vstack(blocks, "csr") if n_merged > 1 else blocks[0]
        members = pools[rows].tocsc()
        _accumulate_block(*get_csr_arrays(block), factors[rows], members.indptr, members.indices, sums)
        on_chunk()
    return sums


@compile_kernel()
def _accumulate_block(
    indptr: np.ndarray,
    genes: np.ndarray,
    values: np.ndarray,
    factors: np.ndarray,
    pool_indptr: np.ndarray,
    pool_cells: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the cells of a CSR block to `sums` one pool at a time, so that the pool's sums stay in the CPU cache."""
    n_statistics = sums.shape[2]
    for pool in range(len(sums)):
        pool_sums = sums[pool]
        for cell in pool_cells[pool_indptr[pool] : pool_indptr[pool + 1]]:
            factor = factors[cell]
            for entry in range(indptr[cell], indptr[cell + 1]):
                gene, count = genes[entry], values[entry]
                pool_sums[gene, 0] += count
                if n_statistics == 2:
                    pool_sums[gene, 1] += count * count
                else:
                    pool_sums[gene, 1] += count * factor
                    pool_sums[gene, 2] += 1

"""Per-cell scores of gene sets: UCell, AUCell and Seurat's module score.

The rank-based scores take non-negative cells × genes values and each set's gene indices, and return cells × sets. They
are independent of other cells and of per-cell scaling, so chunks can be scored separately.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
from scipy import sparse

from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.threads import map_parallel

UCELL_MAX_RANK = 1500
_CELLS_PER_BLOCK = 512


def build_membership_matrix(sets: Sequence[np.ndarray], n_genes: int) -> sparse.csr_matrix:
    """Return the genes × sets indicator matrix of `sets`, which hold gene indices."""
    starts = np.cumsum([0, *map(len, sets)])
    genes = np.concatenate([np.zeros(0, np.int64), *sets]).astype(np.int64)
    return sparse.csc_matrix((np.ones(len(genes), np.float32), genes, starts), (n_genes, len(sets))).tocsr()


def score_ucell(
    values: sparse.csr_matrix,
    sets: Sequence[np.ndarray],
    max_rank: int = UCELL_MAX_RANK,
    sizes: Sequence[int] | None = None,
) -> np.ndarray:
    """Return UCell scores (Andreatta and Carmona 2021): 1 if a set holds a cell's top genes, 0 if none is detected.

    `sizes` are the set sizes including genes absent from the data, which are ranked as undetected.
    """
    members = build_membership_matrix(sets, values.shape[1])
    max_areas = _compute_max_area([len(genes) for genes in sets] if sizes is None else sizes, max_rank)
    areas = _compute_rank_areas(_accumulate_tied_areas, values, members, np.arange(values.shape[1]), max_rank)
    return (areas / max_areas).astype(np.float32)


def compute_aucell_max_rank(n_genes: int, scaling: Literal["pyscenic", "best"] = "pyscenic") -> int:
    """Return AUCell's rank cutoff: 5% of `n_genes`, rounded as in pySCENIC or, for "best", as in decoupler."""
    return max(2, round(0.05 * n_genes) if scaling == "pyscenic" else int(np.ceil(0.05 * n_genes)))


def score_aucell(
    values: sparse.csr_matrix,
    sets: Sequence[np.ndarray],
    max_rank: int | None = None,
    scaling: Literal["pyscenic", "best"] = "pyscenic",
    seed: int = 0,
    names: Sequence[str] | None = None,
) -> np.ndarray:
    """Return AUCell scores (Aibar et al. 2017): the area under each set's recovery curve up to `max_rank`.

    Ties are broken by one seeded shuffle, which is independent of gene order if `names` is given. The `scaling`
    "pyscenic" divides the area by set size × `max_rank`; "best" divides by the largest attainable area, as decoupler
    does.
    """
    n_genes = values.shape[1]
    max_rank = max_rank or compute_aucell_max_rank(n_genes, scaling)
    sizes = np.array([len(genes) for genes in sets])
    max_areas = (
        _compute_max_area(sizes, max_rank) if scaling == "best" else np.where(sizes > 0, sizes * max_rank, np.nan)
    )
    tie_order = np.random.default_rng(seed).permutation(n_genes if names is None else np.argsort(names))
    areas = _compute_rank_areas(
        _accumulate_ordinal_areas, values, build_membership_matrix(sets, n_genes), tie_order, max_rank
    )
    return (areas / max_areas).astype(np.float32)


def compute_module_weights(
    gene_means: np.ndarray, sets: Sequence[np.ndarray], bins: int = 24, controls: int = 100, seed: int = 0
) -> sparse.csr_matrix:
    """Return the genes × sets weights of Seurat's module score: a set's mean minus that of its control genes.

    For each gene of a set, `controls` genes are drawn from its bin of `gene_means`.
    """
    generator = np.random.default_rng(seed)
    n_genes = len(gene_means)
    by_bin = np.array_split(np.argsort(gene_means, kind="stable"), min(bins, n_genes))
    gene_bins = np.empty(n_genes, np.int64)
    for bin_index, genes in enumerate(by_bin):
        gene_bins[genes] = bin_index

    def sample_control_genes(genes: np.ndarray) -> np.ndarray:
        pools = (by_bin[bin_index] for bin_index in gene_bins[genes])
        draws = [generator.choice(pool, min(controls, len(pool)), replace=False) for pool in pools]
        return np.unique(np.concatenate([genes[:0], *draws]))

    def build_mean_weights(groups: Sequence[np.ndarray]) -> sparse.csr_matrix:
        return build_membership_matrix(groups, n_genes) @ sparse.diags([1 / max(len(genes), 1) for genes in groups])

    return (build_mean_weights(sets) - build_mean_weights([sample_control_genes(genes) for genes in sets])).astype(
        np.float32
    )


def _compute_max_area(sizes: Sequence[int] | np.ndarray, max_rank: int) -> np.ndarray:
    """Return Σ(max_rank − rank) for sets of `sizes` that occupy the top ranks, and NaN for an empty set."""
    capped_sizes = np.minimum(sizes, max_rank).astype(float)
    return np.where(capped_sizes > 0, capped_sizes * max_rank - capped_sizes * (capped_sizes + 1) / 2, np.nan)


def _compute_rank_areas(
    kernel: Callable[..., None],
    values: sparse.csr_matrix,
    members: sparse.csr_matrix,
    tie_order: np.ndarray,
    max_rank: int,
) -> np.ndarray:
    """Return the cells × sets Σ max(0, max_rank − rank), ranking from 1. `tie_order` is a permutation of the genes."""
    values = sparse.csr_matrix(values)
    tie_ranks = np.argsort(tie_order).astype(np.uint64)
    members = members[tie_order]
    areas = np.zeros((values.shape[0], members.shape[1]), np.float32)

    def score_block(start: int) -> None:
        block = values[start : start + _CELLS_PER_BLOCK].astype(np.float32)
        block.eliminate_zeros()
        # Positive floats sort like their bit patterns. Packing (value, gene) into one integer allows numpy's SIMD sort.
        keys = (~block.data.view(np.uint32)).astype(np.uint64) << np.uint64(32) | tie_ranks[block.indices]
        for row_start, row_end in pairwise(block.indptr.tolist()):
            keys[row_start:row_end].sort()
        halves = keys.view(np.uint32)
        out = areas[start : start + _CELLS_PER_BLOCK]
        kernel(block.indptr, halves[::2], halves[1::2], members.indptr, members.indices, max_rank, out)

    map_parallel(score_block, range(0, values.shape[0], _CELLS_PER_BLOCK))
    return areas


@compile_kernel()
def _accumulate_tied_areas(
    starts: np.ndarray,
    genes: np.ndarray,
    levels: np.ndarray,
    set_starts: np.ndarray,
    sets: np.ndarray,
    max_rank: int,
    areas: np.ndarray,
) -> None:
    """Add to `areas`, giving tied genes their mean rank. Undetected genes contribute nothing."""
    for cell in range(len(starts) - 1):
        tie_start = starts[cell]
        while tie_start < starts[cell + 1]:
            tie_end = tie_start + 1
            while tie_end < starts[cell + 1] and levels[tie_end] == levels[tie_start]:
                tie_end += 1
            height = max_rank - ((tie_start + tie_end + 1) / 2 - starts[cell])
            if height <= 0:
                break
            for gene in genes[tie_start:tie_end]:
                for member in range(set_starts[gene], set_starts[gene + 1]):
                    areas[cell, sets[member]] += height
            tie_start = tie_end


@compile_kernel()
def _accumulate_ordinal_areas(
    starts: np.ndarray,
    genes: np.ndarray,
    levels: np.ndarray,
    set_starts: np.ndarray,
    sets: np.ndarray,
    max_rank: int,
    areas: np.ndarray,
) -> None:
    """Add to `areas`, giving every gene a distinct rank. Undetected genes follow the detected ones, in tie order."""
    n_genes = len(set_starts) - 1
    detected_in = np.full(n_genes, -1)
    for cell in range(len(starts) - 1):
        undetected = 0
        for rank in range(min(max_rank - 1, n_genes)):
            if starts[cell] + rank < starts[cell + 1]:
                gene = int(genes[starts[cell] + rank])
                detected_in[gene] = cell
            else:
                while detected_in[undetected] == cell:
                    undetected += 1
                gene = undetected
                undetected += 1
            for member in range(set_starts[gene], set_starts[gene + 1]):
                areas[cell, sets[member]] += max_rank - 1 - rank

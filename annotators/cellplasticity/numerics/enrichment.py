"""Gene-set enrichment: over-representation in a gene list, and GSEA on a ranking of all genes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.set_scores import build_membership_matrix
from cellplasticity.numerics.threads import map_parallel

_PERMUTATIONS_PER_BLOCK = 1000
# A p-value based on fewer extreme null scores than this is refined with more permutations.
_MIN_EXCEEDANCES = 5


class OverRepresentation(NamedTuple):
    """Arrays with one entry per set. `size` counts the set's genes within the universe."""

    size: np.ndarray
    overlap: np.ndarray
    expected: np.ndarray
    p_value: np.ndarray


class Enrichment(NamedTuple):
    """One entry per set. `leading_edge` holds gene indices, the most extreme first."""

    es: np.ndarray
    nes: np.ndarray
    p_value: np.ndarray
    leading_edge: list[np.ndarray]


def compute_over_representation(
    selected: np.ndarray, sets: Sequence[np.ndarray], universe: np.ndarray | None = None
) -> OverRepresentation:
    """Run a one-sided hypergeometric test of each set. `selected` and `universe` are masks over the genes."""
    from scipy.stats import hypergeom  # takes half a second to import

    universe = np.ones(len(selected), bool) if universe is None else universe
    selected = selected & universe
    size, overlap = (np.array([universe, selected], float) @ build_membership_matrix(sets, len(selected))).astype(
        np.int64
    )
    n_universe, n_selected = max(int(universe.sum()), 1), int(selected.sum())
    p_value = np.ones(len(sets))
    has_overlap = overlap > 0
    p_value[has_overlap] = hypergeom.sf(overlap[has_overlap] - 1, n_universe, size[has_overlap], n_selected)
    return OverRepresentation(size, overlap, size * n_selected / n_universe, p_value)


def run_preranked_gsea(
    statistic: np.ndarray, sets: Sequence[np.ndarray], permutations: int = 10_000, seed: int = 0
) -> Enrichment:
    """Run GSEA (Subramanian et al. 2005) with gene permutations. No set may be empty or hold every gene.

    Sets of equal size share a null distribution, as in fgsea. Ties in `statistic` are broken by a seeded shuffle.
    """
    generator = np.random.default_rng(seed)
    order = np.lexsort((generator.random(len(statistic)), -statistic))
    gene_ranks = np.argsort(order)
    weights = np.abs(statistic[order]).astype(float)
    es, leading_edge = np.empty(len(sets)), []
    for set_index, genes in enumerate(sets):
        ranks = np.sort(gene_ranks[genes])
        es[set_index], peak = _compute_enrichment_score(ranks, weights[ranks], len(weights))
        leading_edge.append(order[ranks[: peak + 1] if es[set_index] >= 0 else ranks[peak:][::-1]])

    sizes = np.array([len(genes) for genes in sets])
    null_statistics = _sample_null_statistics(es, sizes, weights, permutations, generator)
    # A few sets at the smallest attainable p-value could not survive adjustment over many sets, so they get extra
    # permutations. The fewer they are, the more each gets.
    unresolved_sets = np.flatnonzero(null_statistics[0] < _MIN_EXCEEDANCES)
    if len(unresolved_sets) and (n_extra := 200 * len(sets) // len(unresolved_sets) - permutations) > 0:
        null_statistics[:, unresolved_sets] += _sample_null_statistics(
            es[unresolved_sets], sizes[unresolved_sets], weights, n_extra, generator
        )
    n_exceeding, n_same_sign, magnitude = null_statistics
    nes = es * n_same_sign / np.where(magnitude > 0, magnitude, np.nan)
    return Enrichment(es, nes, (n_exceeding + 1) / (n_same_sign + 1), leading_edge)


def _sample_null_statistics(
    es: np.ndarray, sizes: np.ndarray, weights: np.ndarray, permutations: int, generator: np.random.Generator
) -> np.ndarray:
    """Return 3 × sets statistics of the null scores with the sign of `es`: count as extreme, count, and Σ|score|."""
    unique_sizes, size_indices = np.unique(sizes, return_inverse=True)
    blocks = np.diff([*range(0, permutations, _PERMUTATIONS_PER_BLOCK), permutations])

    def sample_block(block: tuple[int, np.random.Generator]) -> np.ndarray:
        count, block_generator = block
        draws = block_generator.integers(
            np.arange(unique_sizes[-1]), len(weights), (count, unique_sizes[-1]), dtype=np.int32
        )
        return _accumulate_null_statistics(draws, weights, unique_sizes, size_indices, es)

    return np.sum(map_parallel(sample_block, zip(blocks, generator.spawn(len(blocks)), strict=True)), axis=0)


@compile_kernel(fastmath=True)
def _compute_enrichment_score(ranks: np.ndarray, weights: np.ndarray, n_genes: int) -> tuple[float, int]:
    """Return the extreme of the running sum for a set at the sorted `ranks`, and its index into `ranks`."""
    total = weights.sum()
    if total == 0:
        return 0.0, -1
    hit_step, miss_step = 1 / total, 1 / (n_genes - len(ranks))
    hit_sum = maximum = minimum = 0.0
    maximum_index = minimum_index = 0
    for member in range(len(ranks)):
        miss_sum = (ranks[member] - member) * miss_step
        if hit_sum - miss_sum < minimum:
            minimum, minimum_index = hit_sum - miss_sum, member
        hit_sum += weights[member] * hit_step
        if hit_sum - miss_sum > maximum:
            maximum, maximum_index = hit_sum - miss_sum, member
    return (maximum, maximum_index) if maximum >= -minimum else (minimum, minimum_index)


@compile_kernel()
def _accumulate_null_statistics(
    draws: np.ndarray, weights: np.ndarray, sizes: np.ndarray, size_indices: np.ndarray, es: np.ndarray
) -> np.ndarray:
    """Compute the statistics of `_sample_null_statistics` for one block of permutations.

    Each row of `draws` extends one random set by a partial Fisher–Yates shuffle, and it is scored at each of `sizes`.
    """
    pool = np.arange(len(weights))
    ranks, member_weights = np.empty(sizes[-1], np.int64), np.empty(sizes[-1])
    null_scores = np.empty(len(sizes))
    null_statistics = np.zeros((3, len(es)))
    for row in draws:
        size_index = 0
        for count in range(sizes[-1]):
            pool[count], pool[row[count]] = pool[row[count]], pool[count]
            rank, slot = pool[count], count
            while slot and ranks[slot - 1] > rank:
                ranks[slot], member_weights[slot] = ranks[slot - 1], member_weights[slot - 1]
                slot -= 1
            ranks[slot], member_weights[slot] = rank, weights[rank]
            if count + 1 == sizes[size_index]:
                null_scores[size_index] = _compute_enrichment_score(
                    ranks[: count + 1], member_weights[: count + 1], len(weights)
                )[0]
                size_index += 1
        for set_index in range(len(es)):
            score = null_scores[size_indices[set_index]]
            if (score >= 0) == (es[set_index] >= 0):
                null_statistics[0, set_index] += abs(score) >= abs(es[set_index]) - 1e-12
                null_statistics[1, set_index] += 1
                null_statistics[2, set_index] += abs(score)
    return null_statistics

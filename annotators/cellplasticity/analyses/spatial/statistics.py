"""One-sided tests of a subset of cells against random subsets with the same count in each stratum."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from cellplasticity.numerics.jit import compile_kernel

MAX_PERMUTATIONS = 9999
# Permutations stop once this many reach the observed value (Besag and Clifford 1991).
_MAX_EXCEEDANCES = 50


class SubsetTest(NamedTuple):
    effect: float
    p_value: float


def run_clustering_test(neighbours: np.ndarray, is_selected: np.ndarray, strata: np.ndarray) -> SubsetTest:
    """Test the number of selected cells' `neighbours` that are selected. The effect is its ratio to the expectation.

    `neighbours` holds cells × k indices, with -1 for none. `strata` are ascending codes from 0.
    """
    sizes, n_selected = np.bincount(strata), np.bincount(strata, is_selected).astype(np.int64)
    sources, targets = np.nonzero(neighbours >= 0)[0], neighbours[neighbours >= 0]
    observed = int(np.count_nonzero(is_selected[sources] & is_selected[targets]))
    first, second = strata[sources], strata[targets]
    is_same = first == second
    expected = (n_selected[first] / sizes[first]) @ ((n_selected[second] - is_same) / (sizes[second] - is_same))
    if not expected > 0:
        return SubsetTest(np.nan, np.nan)
    return SubsetTest(
        observed / expected, _permute_subsets(neighbours, sizes, n_selected, observed, np.random.default_rng(0))
    )


@compile_kernel()
def _permute_subsets(
    neighbours: np.ndarray, sizes: np.ndarray, n_selected: np.ndarray, observed: int, rng: np.random.Generator
) -> float:
    """Return the sequential p-value of `observed` links within a subset of `n_selected` of each stratum's `sizes`."""
    order, subset = np.arange(len(neighbours)), np.empty(n_selected.sum(), np.int64)
    # The last entry stays false, for the index -1.
    is_drawn, n_exceedances = np.zeros(len(neighbours) + 1, np.bool_), 0
    for permutation in range(MAX_PERMUTATIONS):
        start, n_drawn = 0, 0
        for stratum, size in enumerate(sizes):
            for slot in range(start, start + n_selected[stratum]):
                other = slot + int(rng.random() * (start + size - slot))
                order[slot], order[other] = order[other], order[slot]
                subset[n_drawn], is_drawn[order[slot]] = order[slot], True
                n_drawn += 1
            start += size
        n_links = 0
        for cell in subset:
            for rank in range(neighbours.shape[1]):
                n_links += is_drawn[neighbours[cell, rank]]
        is_drawn[subset] = False
        n_exceedances += n_links >= observed
        if n_exceedances == _MAX_EXCEEDANCES:
            return n_exceedances / (permutation + 1)
    return (n_exceedances + 1) / (MAX_PERMUTATIONS + 1)


def compute_closeness(distances: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return the share of each cell's stratum with greater `distances`, counting ties as half. Its mean is 0.5."""
    groups = pd.Series(distances).groupby(strata)
    return ((groups.rank(ascending=False) - 0.5) / groups.transform("size")).to_numpy()


def run_rank_test(closeness: np.ndarray, is_selected: np.ndarray, strata: np.ndarray) -> SubsetTest:
    """Test the selected cells' mean `closeness`, which is the effect, by van Elteren's stratified rank-sum test."""
    sizes, n_selected = np.bincount(strata), np.bincount(strata, is_selected)
    stratum_variances = np.bincount(strata, (closeness - 0.5) ** 2) / sizes
    variance = stratum_variances @ (n_selected * (sizes - n_selected) / np.maximum(sizes - 1, 1))
    if not variance > 0:
        return SubsetTest(np.nan, np.nan)
    return SubsetTest(
        closeness[is_selected].mean(), special.ndtr((0.5 - closeness[is_selected]).sum() / np.sqrt(variance))
    )

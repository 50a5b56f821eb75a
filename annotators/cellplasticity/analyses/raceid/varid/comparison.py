"""One-versus-rest rank-sum tests for many groups, from a single ranking of each gene."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from cellplasticity.numerics.ranks import compute_rank_sums

_EXACT_TEST_SIZE_LIMIT = 50
_GENES_PER_BIN = 25
_MAX_BINS = 40


class GroupComparison(NamedTuple):
    """Groups × genes statistics. `p_value` is one-sided, for greater values inside the group."""

    mean_inside: np.ndarray
    mean_outside: np.ndarray
    z: np.ndarray
    p_value: np.ndarray


def compute_log2_fold_change(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.log2((numerator + 0.1) / (denominator + 0.1))


def estimate_expected_variability(expression: np.ndarray, variability: np.ndarray) -> np.ndarray:
    """Return, for each gene, the median variability of genes with similar `expression`, interpolated between bins."""
    order = np.argsort(expression, kind="stable")
    bins = np.array_split(order, np.clip(len(order) // _GENES_PER_BIN, 1, _MAX_BINS))
    median_expression, median_variability = (
        np.array([np.median(values[genes]) for genes in bins]) for values in (expression, variability)
    )
    return np.interp(expression, median_expression, median_variability)


def compute_group_means(values: np.ndarray, membership: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups × genes means of `values` inside and outside each group."""
    sums, group_sizes = membership.T @ values, membership.getnnz(axis=0)[:, None]
    outside_sums = np.maximum(values.sum(axis=0, dtype=np.float64) - sums, 0)
    return sums / np.maximum(group_sizes, 1), outside_sums / np.maximum(len(values) - group_sizes, 1)


def compare_groups(values: np.ndarray, membership: sparse.csr_matrix) -> GroupComparison:
    """Test each group against all other cells. Small samples without ties get exact p-values.

    `values` is dense, non-negative cells × genes. `membership` is cells × groups, and the groups may overlap.
    """
    u_statistic, excess, deviation, ties = compute_rank_sums(values, membership)
    group_sizes = membership.getnnz(axis=0)
    z = np.divide(excess - 0.5, deviation, out=np.full_like(u_statistic, -np.inf), where=deviation > 1e-6)
    p_value = special.ndtr(-z)
    for group in np.flatnonzero(np.maximum(group_sizes, len(values) - group_sizes) < _EXACT_TEST_SIZE_LIMIT):
        exact_tail = _compute_exact_upper_tail(group_sizes[group], len(values) - group_sizes[group])
        p_value[group, ties == 0] = exact_tail[u_statistic[group, ties == 0].astype(int)]
    return GroupComparison(*compute_group_means(values, membership), z, p_value)


def _compute_exact_upper_tail(size_inside: int, size_outside: int) -> np.ndarray:
    """Return P(U ≥ u) for every value u of the Mann-Whitney statistic, by counting orderings."""
    n_orderings = np.zeros((size_inside + 1, size_inside * size_outside + 1))
    n_orderings[:, 0] = 1
    for n_outside in range(1, size_outside + 1):
        for n_inside in range(1, size_inside + 1):
            n_orderings[n_inside, n_outside:] += n_orderings[n_inside - 1, :-n_outside]
    return np.cumsum(n_orderings[-1, ::-1])[::-1] / n_orderings[-1].sum()

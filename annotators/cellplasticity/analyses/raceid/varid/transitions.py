"""Transition probabilities of a random walk on the pruned graph, by group and by cell."""

import numpy as np
from scipy import sparse

from cellplasticity.numerics.groups import encode_one_hot


def compute_group_transitions(links: sparse.csr_matrix, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the groups × groups probabilities of one step from a random cell of the row's group.

    `links` holds the probabilities of the retained links. Code −1 in `groups` means no group, so a row sums to 1 minus
    the probability of reaching such cells.
    """
    step_probabilities = _compute_step_probabilities(links)
    step_probabilities += sparse.diags(1 - np.asarray(step_probabilities.sum(axis=1)).ravel())
    membership = encode_one_hot(groups, n_groups)
    group_sizes = np.maximum(membership.getnnz(axis=0), 1)
    return (membership.T @ step_probabilities @ membership).toarray() / group_sizes[:, None]


def compute_exit_probability(links: sparse.csr_matrix, groups: np.ndarray) -> np.ndarray:
    """Return each cell's probability of stepping into another group, or NaN if the cell has no group."""
    steps = _compute_step_probabilities(links).tocoo()
    is_exit = (groups[steps.row] != groups[steps.col]) & (groups[steps.col] >= 0)
    return np.where(groups >= 0, np.bincount(steps.row, steps.data * is_exit, len(groups)), np.nan)


def _compute_step_probabilities(links: sparse.csr_matrix) -> sparse.csr_matrix:
    return sparse.diags(1 / (1 + np.diff(links.indptr))) @ links

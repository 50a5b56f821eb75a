"""Coarser levels of a label hierarchy, whose probabilities are sums over the finest level."""

from collections.abc import Sequence

import numpy as np

from cellplasticity.dataset.labels import sort_naturally


def encode_parent_types(parents: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return a level's sorted types, and the index in them of each entry of `parents`."""
    types = sort_naturally(set(parents))
    return types, np.array([types.index(parent) for parent in parents])


def sum_by_parent(probabilities: np.ndarray, parent_codes: np.ndarray) -> np.ndarray:
    """Sum the columns of `probabilities` that share a parent code, and cap the sums at 1."""
    order = np.argsort(parent_codes, kind="stable")
    starts = np.flatnonzero(np.diff(parent_codes[order], prepend=-1))
    return np.minimum(np.add.reduceat(probabilities[:, order], starts, axis=1), 1)

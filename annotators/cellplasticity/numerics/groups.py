"""Operations on arrays that hold one integer group label per item."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse


def encode_one_hot(labels: np.ndarray, n_groups: int | None = None) -> sparse.csr_matrix:
    """Return the items × groups indicator matrix of `labels`. A negative label gives an empty row."""
    rows = np.flatnonzero(labels >= 0)
    shape = (len(labels), n_groups or int(labels.max()) + 1)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, labels[rows])), shape=shape)


def relabel_by_size(labels: np.ndarray) -> np.ndarray:
    """Renumber the groups from 0 by descending size, breaking ties by first appearance."""
    codes = pd.factorize(labels)[0]
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]


def rank_within_groups(labels: np.ndarray) -> np.ndarray:
    """Return, for each item, the number of earlier items with the same label."""
    return pd.Series(labels).groupby(labels).cumcount().to_numpy()


def split_rows_by_group(labels: np.ndarray, n_groups: int = 0) -> list[np.ndarray]:
    """Return each group's ascending item indices. `labels` must be non-negative."""
    ends = np.cumsum(np.bincount(labels, minlength=n_groups))
    return np.split(np.argsort(labels.astype(np.min_scalar_type(len(ends))), kind="stable"), ends[:-1])


def count_combinations(codes: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return the contingency table of the `codes` arrays, with `shape`. Items with any code of −1 are excluded."""
    flat_indices = np.add(codes[0], 1, dtype=np.intp)
    for axis_codes, size in zip(codes[1:], shape[1:], strict=True):
        flat_indices *= size + 1
        flat_indices += axis_codes
        flat_indices += 1
    padded_shape = np.add(shape, 1)
    return np.bincount(flat_indices, minlength=padded_shape.prod()).reshape(padded_shape)[
        (slice(1, None),) * len(shape)
    ]

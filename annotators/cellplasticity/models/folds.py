"""Assignment of cells to folds. A cell's fold is the index of the model member that scores it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.numerics.thinning import hash_splitmix64

# A member needs this many training cells of a type, or half of the type's cells if that is fewer.
_MIN_CELLS_PER_TYPE = 10


def assign_stratified_folds(labels: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Return a random fold for each cell, with each type in `labels` spread evenly over the folds."""
    folds = np.empty(len(labels), np.int16)
    folds[np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))] = np.arange(len(labels)) % n_folds
    return folds


def assign_group_folds(groups: pd.Categorical, n_folds: int) -> np.ndarray:
    """Return each cell's fold, or -1 if it has no group. Groups go, largest first, to the currently smallest fold."""
    # Codes are in order of appearance, so that ties do not depend on the group names.
    codes, unique_groups = pd.factorize(groups)
    sizes = np.bincount(codes[codes >= 0], minlength=len(unique_groups))
    fold_sizes, folds = np.zeros(min(n_folds, len(sizes)), int), np.full(len(sizes) + 1, -1, np.int16)
    for group in np.argsort(-sizes, kind="stable"):
        folds[group] = fold_sizes.argmin()
        fold_sizes[folds[group]] += sizes[group]
    return folds[codes]


def find_confined_types(folds: np.ndarray, labels: np.ndarray, n_types: int) -> np.ndarray:
    """Return the codes of types so concentrated in one fold that too few cells remain when it is held out."""
    held_out = (encode_one_hot(folds).T @ encode_one_hot(labels, n_types)).toarray()
    sizes = np.bincount(labels, minlength=n_types)
    return np.flatnonzero(sizes - held_out.max(axis=0) < np.minimum(_MIN_CELLS_PER_TYPE, sizes // 2))


def assign_folds_by_hash(keys: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """Return a pseudo-random fold for each of the content hashes `keys`, with the given `proportions`."""
    uniform_draws = (hash_splitmix64(keys) >> np.uint64(11)) * 2.0**-53
    edges = np.cumsum(proportions)[:-1] / np.sum(proportions)
    return np.searchsorted(edges, uniform_draws, side="right").astype(np.int16)


def iter_folds(folds: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (fold, rows) for each fold other than -1."""
    for fold in np.unique(folds[folds >= 0]):
        yield int(fold), np.flatnonzero(folds == fold)


def find_majority_folds(folds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each cell, the most frequent non-negative fold in its group, or -1 if there is none."""
    group_indicator = encode_one_hot(groups, max(groups.max() + 1, 1))
    counts = (group_indicator.T @ encode_one_hot(folds, max(folds.max() + 1, 1))).toarray()
    return np.append(np.where(counts.any(axis=1), counts.argmax(axis=1), -1), -1).astype(np.int16)[groups]

"""The AUC of a classifier of two conditions in each neighbourhood, after Augur (Skinnider et al. 2021)."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.numerics.threads import map_parallel

N_GENES = 2000
MAX_CELLS_PER_SIDE = 90
N_FOLDS = 3


def compute_neighbourhood_aucs(
    data: Dataset, members: sparse.csr_matrix, sides: np.ndarray, seed: int, progress: Callable[[float], None]
) -> np.ndarray:
    """Return each neighbourhood's cross-validated AUC on the most expressed genes, with `sides` 0 and 1 balanced.

    It is NaN where a side has fewer than two cells per fold.
    """
    rng, by_nhood = np.random.default_rng(seed), members.tocsc()
    sampled_cells = []
    for cells in np.split(by_nhood.indices, by_nhood.indptr[1:-1]):
        first, second = (rng.permutation(cells[sides[cells] == side]) for side in (0, 1))
        size = min(len(first), len(second), MAX_CELLS_PER_SIDE)
        sampled_cells.append(np.array([first[:size], second[:size]]))
    rows = np.unique(np.concatenate(sampled_cells, axis=1))
    if not len(rows):
        return np.full(len(sampled_cells), np.nan)
    genes = np.argsort(-data.gene_means, kind="stable")[:N_GENES]
    values = sparse.vstack([log_normalise(block)[:, genes] for _, block in data.iter_chunks(rows)], format="csr")

    def compute_auc(cells: np.ndarray) -> float:
        if cells.shape[1] < 2 * N_FOLDS:
            return np.nan
        return compute_cross_validated_auc(*(values[np.searchsorted(rows, side)].toarray() for side in cells))

    return np.array(map_parallel(compute_auc, sampled_cells, progress))


def compute_cross_validated_auc(first: np.ndarray, second: np.ndarray) -> float:
    """Return the AUC of a shrunken-centroid classifier, which suits a few changed genes among thousands.

    `first` and `second` are cells × genes matrices of equal shape.
    """
    aucs = []
    for fold in range(N_FOLDS):
        is_held_out = np.arange(len(first)) % N_FOLDS == fold
        first_train, second_train = first[~is_held_out], second[~is_held_out]
        scale = np.sqrt(first_train.var(axis=0) + second_train.var(axis=0)) + 0.05
        t = (first_train.mean(axis=0) - second_train.mean(axis=0)) / scale * np.sqrt(len(first_train))
        weights = t * np.maximum(np.abs(t) - 1, 0) / scale
        aucs.append(np.sign((first[is_held_out] @ weights)[:, None] - second[is_held_out] @ weights).mean() / 2 + 0.5)
    return float(np.mean(aucs))

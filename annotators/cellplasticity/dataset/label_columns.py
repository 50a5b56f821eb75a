"""Check the columns that could hold cell types against the expression values and the samples."""

from functools import cached_property

import numpy as np
import pandas as pd

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import find_replicate_columns
from cellplasticity.dataset.labels import is_cell_type_column, is_non_label_column
from cellplasticity.dataset.representation import Representation, compute_representation, sample_rows
from cellplasticity.numerics.neighbours import find_nearest_neighbours

_MAX_CELLS, _N_NEIGHBOURS = 2000, 15
# Both scores are 0 for random labels and at most 1.
_MIN_SCORE = 0.4


class LabelColumnChecker:
    """Judges the columns of `data`. The principal components are computed once, and only if a name leaves doubt."""

    def __init__(self, data: Dataset) -> None:
        self._data = data

    def is_unlike_types(self, key: str) -> bool:
        """Return whether neither the name of the column `key` nor the expression of its groups indicates cell types."""
        if is_cell_type_column(key):
            return False
        points, rows, _ = self._representation
        codes = self._data.get_labels(key).codes[rows]
        points, codes = points[codes >= 0], pd.factorize(codes[codes >= 0])[0]
        if not 1 < codes.max(initial=0) + 1 < len(codes):
            return True
        return bool(min(_score_variance(points, codes), _score_neighbours(points, codes)) < _MIN_SCORE)

    def is_suggested(self, key: str) -> bool:
        """Return whether the column `key` is likely to hold cell types."""
        if is_cell_type_column(key):
            return True
        return not (is_non_label_column(key) or self._is_constant_within_samples(key) or self.is_unlike_types(key))

    def _is_constant_within_samples(self, key: str) -> bool:
        """A platform or a treatment can dominate expression as types do, but has one value in each sample."""
        labels = pd.Series(self._data.get_labels(key))
        return any(
            labels.groupby(self._data.get_levels(sample_key), observed=True).nunique().max() == 1
            for sample_key in find_replicate_columns(self._data.list_label_candidates())
        )

    @cached_property
    def _representation(self) -> Representation:
        rows = sample_rows(np.flatnonzero(~self._data.is_low_quality), _MAX_CELLS)
        return compute_representation(self._data, purpose="Checking a column of cell types", rows=rows)


def _score_variance(points: np.ndarray, codes: np.ndarray) -> float:
    """Return the variance that k groups explain (adjusted R²), over that of the k − 1 leading principal components."""
    n_groups, variances = codes.max() + 1, np.sort(points.var(axis=0, ddof=1))[::-1]
    residuals = points - pd.DataFrame(points).groupby(codes).transform("mean").to_numpy()
    return (variances.sum() - np.square(residuals).sum() / (len(codes) - n_groups)) / variances[: n_groups - 1].sum()


def _score_neighbours(points: np.ndarray, codes: np.ndarray) -> float:
    """Return Cohen's kappa between the cells' groups and those of their nearest neighbours."""
    n_neighbours = int(np.clip(len(codes) // (codes.max() + 1) // 2, 1, _N_NEIGHBOURS))
    agreement = (codes[find_nearest_neighbours(points, n_neighbours).indices] == codes[:, None]).mean()
    chance = np.square(np.bincount(codes) / len(codes)).sum()
    return (agreement - chance) / (1 - chance)

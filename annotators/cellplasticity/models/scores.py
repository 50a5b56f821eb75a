"""The per-cell results of applying a model."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cellplasticity.models.cell_groups import CellGrouping
from cellplasticity.models.classifier import Arrays
from cellplasticity.models.mixing import Mixture
from cellplasticity.models.parents import Parents


@dataclass(frozen=True)
class GroupNovelty:
    """A query's groups of similar cells, and which of them match no known type."""

    grouping: CellGrouping
    # For each group: its `GroupMatches.novelty`, its nearest type, and the novel group that it is part of, or -1.
    novelty: np.ndarray
    nearest_types: np.ndarray
    novel_indices: np.ndarray


@dataclass(frozen=True)
class CellPredictions:
    """Results that depend only on each cell's own values. An unscored cell has fold -1 and missing values."""

    logits: np.ndarray
    folds: np.ndarray
    is_training_cell: np.ndarray
    # The total counts, where the matrix allows, and the number of detected genes.
    library_sizes: np.ndarray
    detected: np.ndarray
    # The output of `TypeProfiles.compute_residuals`. With native calls, columns 0 and 1 are `fit` and `unknown`.
    residuals: np.ndarray
    mixture: Mixture
    parents: Parents
    # The group in the scorer's `group_novelty`, or -1.
    groups: np.ndarray
    columns: Arrays = field(default_factory=dict)

    @classmethod
    def make_unscored(cls, n_cells: int, n_types: int) -> Self:
        def make_missing(*shape: int) -> np.ndarray:
            return np.full((n_cells, *shape), np.nan, np.float32)

        folds, is_training_cell = np.full(n_cells, -1, np.int16), np.zeros(n_cells, bool)
        return cls(
            make_missing(n_types),
            folds,
            is_training_cell,
            make_missing(),
            make_missing(),
            make_missing(3),
            Mixture.make_missing(n_cells),
            Parents.make_missing(n_cells),
            folds.copy(),
        )

    def set_rows(self, rows: np.ndarray, part: CellPredictions) -> None:
        """Copy `part` into `rows`, in place."""
        for destination, values in zip(self._list_arrays(), part._list_arrays(), strict=True):
            destination[rows] = values
        for name, values in part.columns.items():
            if name not in self.columns:
                self.columns[name] = _make_missing_like(values, len(self.folds))
            self.columns[name][rows] = values

    def _list_arrays(self) -> list[np.ndarray]:
        return [
            self.logits,
            self.folds,
            self.is_training_cell,
            self.library_sizes,
            self.detected,
            self.residuals,
            *self.mixture,
            *self.parents,
            self.groups,
        ]


@dataclass(frozen=True)
class Scores:
    """Predictions, with the results that depend on the whole dataset. `reasons` index `novelty.REASONS`, or are -1."""

    predictions: CellPredictions
    probabilities: np.ndarray
    fit: np.ndarray
    reasons: np.ndarray
    # The index of each cell's novel group, or -1.
    novel_groups: np.ndarray

    @property
    def unknown(self) -> np.ndarray:
        return self.reasons >= 0

    @property
    def folds(self) -> np.ndarray:
        return self.predictions.folds


def _make_missing_like(values: np.ndarray, n_cells: int) -> np.ndarray:
    shape = (n_cells, *values.shape[1:])
    if values.dtype.kind in "UO":
        return np.full(shape, None, object)
    return np.full(shape, np.nan if values.dtype.kind == "f" else 0, values.dtype)

"""Resolve the groups of cells to characterise, and aggregate gene expression by group."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.contract import Notes, Progress
from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.dataset.labels import to_cluster_labels
from cellplasticity.dataset.representation import compute_representation, find_stored_integration
from cellplasticity.numerics.communities import cluster_neighbour_graph
from cellplasticity.numerics.groups import count_combinations, encode_one_hot
from cellplasticity.numerics.neighbours import find_nearest_neighbours

_N_NEIGHBOURS = 15


class CellGroups(NamedTuple):
    labels: pd.Categorical
    # The source column, or None if the clusters were computed by this run.
    key: str | None
    # On the cells that are in no group.
    notes: Notes

    @property
    def obs_columns(self) -> dict[str, pd.Categorical]:
        """The columns for a `Result` to store: the clusters, unless a dataset column already holds them."""
        return {} if self.key else {"cluster": self.labels}


def resolve_groups(data: Dataset, key: str | None, seed: int, progress: Progress) -> CellGroups:
    """Read the groups from the column `key`, or cluster the cells if it is None.

    Unusable and low-quality cells get no group.
    """
    is_included, notes = data.is_usable & ~data.is_low_quality, _describe_excluded_cells(data)
    if key:
        return CellGroups(read_groups(data, key), str(data.get_column(key).name), notes)
    progress(0.05, "Finding clusters")
    points, rows, _ = find_stored_integration(data, "Clustering") or compute_representation(data, purpose="Clustering")
    points, rows, codes = points[is_included[rows]], rows[is_included[rows]], np.full(data.n_cells, -1)
    codes[rows] = cluster_neighbour_graph(
        find_nearest_neighbours(points, min(_N_NEIGHBOURS, len(rows) - 1)).indices, seed=seed
    )
    return CellGroups(to_cluster_labels(codes), None, notes)


def read_groups(data: Dataset, key: str) -> pd.Categorical:
    """Return the labels in the column `key`, which are missing for unusable and low-quality cells."""
    (labels := data.get_labels(key))[~data.is_usable | data.is_low_quality] = None
    return labels.remove_unused_categories()


def _describe_excluded_cells(data: Dataset) -> Notes:
    notes = Notes()
    if n_failed := data.is_low_quality.sum():
        notes.add_detail("failed_checks", f"Cells that failed the quality checks, and are in no group: {n_failed:,}.")
    if n_unusable := (~data.is_usable & ~data.is_low_quality).sum():
        notes.add_detail(
            "unusable_cells", f"Cells that are empty or hold invalid values, and are in no group: {n_unusable:,}."
        )
    return notes


class GroupExpression(NamedTuple):
    """Groups × genes sums of counts per 10,000, of their log1p, and of detections. `sizes` is groups × 1."""

    linear_sums: np.ndarray
    log_sums: np.ndarray
    n_detected: np.ndarray
    sizes: np.ndarray

    @classmethod
    def from_dataset(cls, data: Dataset, groups: pd.Categorical) -> GroupExpression:
        sums = np.zeros((3, len(groups.categories), data.n_genes))
        for rows, block in data.iter_chunks(groups.codes >= 0):
            membership, log_values = encode_one_hot(groups.codes[rows], sums.shape[1]).T.tocsr(), log_normalise(block)
            sums += [(membership @ values).toarray() for values in (log_values.expm1(), log_values, log_values.sign())]
        return cls(sums[0], sums[1], sums[2], count_combinations((groups.codes,), sums.shape[1:2])[:, None])

    def average_inside(self, sums: np.ndarray) -> np.ndarray:
        return sums / self.sizes

    def average_outside(self, sums: np.ndarray) -> np.ndarray:
        return (sums.sum(axis=0) - sums) / (self.sizes.sum() - self.sizes)

"""Groups of similar cells in a query, which have enough molecules to show what one cell cannot."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cellplasticity.models.classifier import Cells
from cellplasticity.models.default.regression import compute_gene_weights, compute_weighted_pca
from cellplasticity.models.deterministic_matmul import GeneWeights, multiply_rowwise
from cellplasticity.models.expression import compute_type_means, normalise_log1p, normalise_totals
from cellplasticity.numerics.communities import cluster_neighbour_graph
from cellplasticity.numerics.neighbours import find_nearest_neighbours
from cellplasticity.numerics.pca import compute_gene_moments

MIN_GROUP_CELLS = 10
PROFILE_TOTAL = 1e4
_N_COMPONENTS, _N_NEIGHBOURS = 30, 15
# Louvain's resolution rises with the number of cells, to a value that splits most types into several groups.
_CELLS_PER_RESOLUTION, _MAX_RESOLUTION = 150, 3.0


@dataclass(frozen=True)
class QuerySpace:
    """Principal components of a query's log expression: scores are `log expression @ projection - offset`."""

    depth: float
    # Genes × components.
    projection: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, cells: Cells) -> Self:
        """Fit the components of `cells`, scaled so that the root mean square length of their scores is 1."""
        depth = float(np.median(cells.totals))
        log_values = normalise_log1p(cells, depth)
        mean, variance = compute_gene_moments(log_values)
        gene_weights = compute_gene_weights(mean, variance).astype(np.float32)
        genes, components = compute_weighted_pca(log_values, variance, gene_weights, _N_COMPONENTS)
        projection = np.zeros((len(mean), len(components.variance)), np.float32)
        projection[genes] = components.loadings * gene_weights[genes, None] / np.sqrt(components.variance.sum())
        return cls(depth, projection, (mean @ projection).astype(np.float32))

    def project(self, cells: Cells) -> np.ndarray:
        """Return the scores as cells × components."""
        return self._weights.compute_weighted_sums(normalise_log1p(cells, self.depth)) - self.offset

    @cached_property
    def _weights(self) -> GeneWeights:
        return GeneWeights(self.projection)


@dataclass(frozen=True)
class CellGrouping:
    """Assigns a cell to the group whose centroid has the smallest angle to it in `space`."""

    space: QuerySpace
    # Components × groups, with columns of unit length.
    centroids: np.ndarray

    @classmethod
    def fit(cls, cells: Cells) -> tuple[Self, np.ndarray]:
        """Return the grouping of `cells` and their groups. It depends on their order, so sort them by content."""
        space = QuerySpace.fit(cells)
        directions = normalise_rows(scores := space.project(cells))
        clusters = np.zeros(len(cells), int)
        if directions.shape[1]:
            neighbours = find_nearest_neighbours(directions, min(_N_NEIGHBOURS, len(cells) - 1)).indices
            resolution = np.clip(len(cells) / _CELLS_PER_RESOLUTION, 1, _MAX_RESOLUTION)
            clusters = cluster_neighbour_graph(neighbours, resolution)
        sums = np.zeros((clusters.max() + 1, directions.shape[1]), np.float32)
        np.add.at(sums, clusters, directions)
        grouping = cls(space, np.ascontiguousarray(normalise_rows(sums).T))
        return grouping, grouping._find_nearest_centroids(scores)

    @property
    def n_groups(self) -> int:
        return self.centroids.shape[1]

    def assign_groups(self, cells: Cells) -> np.ndarray:
        return self._find_nearest_centroids(self.space.project(cells))

    def _find_nearest_centroids(self, scores: np.ndarray) -> np.ndarray:
        return multiply_rowwise(scores, self.centroids).argmax(axis=1)


def compute_group_profiles(cells: Cells, groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's mean counts per `PROFILE_TOTAL`, and its number of cells. Group -1 is skipped."""
    return compute_type_means(normalise_totals(cells, PROFILE_TOTAL), groups, n_groups, np.flatnonzero(groups >= 0))


def normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to unit length. A row of zeros stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)

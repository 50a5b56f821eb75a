"""The fitted regulatory networks with their simulated cells, and their conversion to and from layer arrays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cellplasticity.analyses.regulators.tf_network import NetworkInfo
from cellplasticity.contract.layer import Layer

# The key in `Layer.arrays` of each dense field. The keys are part of the stored format.
_ARRAY_KEYS = {
    "genes": "genes",
    "expression": "expression",
    "max_expression": "ceiling",
    "cluster_starts": "cluster_starts",
    "xy": "xy",
    "neighbours": "neighbours",
    "neighbour_distances": "apart",
}
_SPARSE_PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class RegulatoryNetwork:
    """One network per cluster. Rows are simulated cells, sorted by cluster and then so that neighbours are adjacent."""

    # The regulators come first.
    genes: np.ndarray
    # Imputed log expression, and each gene's maximum before imputation.
    expression: np.ndarray
    max_expression: np.ndarray
    # The first row of each cluster, followed by the total number of rows.
    cluster_starts: np.ndarray
    # Embedding coordinates, each cell's nearest neighbours there, and `compute_neighbour_distances` of them.
    xy: np.ndarray
    neighbours: np.ndarray
    neighbour_distances: np.ndarray
    # The clusters' regulators × genes matrices, stacked vertically.
    coefficients: sparse.csr_matrix

    @property
    def n_regulators(self) -> int:
        return self.coefficients.shape[0] // (len(self.cluster_starts) - 1)

    def get_cluster_coefficients(self, cluster: int) -> sparse.csr_matrix:
        return self.coefficients[cluster * self.n_regulators : (cluster + 1) * self.n_regulators]

    def count_targets(self) -> np.ndarray:
        """Return the clusters × regulators numbers of targets."""
        return np.diff(self.coefficients.indptr).reshape(-1, self.n_regulators)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {key: getattr(self, field) for field, key in _ARRAY_KEYS.items()}
        return arrays | {part: getattr(self.coefficients, part) for part in _SPARSE_PARTS}

    @classmethod
    def from_layer(cls, layer: Layer[NetworkInfo]) -> RegulatoryNetwork:
        arrays = {field: layer.arrays[key] for field, key in _ARRAY_KEYS.items()}
        data, indices, indptr = (layer.arrays[part] for part in _SPARSE_PARTS)
        shape = (len(indptr) - 1, len(arrays["genes"]))
        return cls(**arrays, coefficients=sparse.csr_matrix((data, indices, indptr), shape))


def iter_cluster_blocks(cluster_starts: np.ndarray, block_size: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (cluster index, rows) for consecutive blocks of at most `block_size` rows within one cluster."""
    for cluster, stop in enumerate(cluster_starts[1:]):
        for start in range(cluster_starts[cluster], stop, block_size):
            yield cluster, np.arange(start, min(start + block_size, stop))


def compute_neighbour_distances(expression: np.ndarray, cells: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return the norm of the expression difference, centred across genes, from each of `cells` to each of its
    `neighbours`.

    `cells` should be a small block of nearby cells.
    """
    unique_neighbours, inverse = np.unique(neighbours, return_inverse=True)
    # Subtracting the block's mean avoids cancellation, so float32 is precise enough.
    centre = expression[cells].mean(axis=0)
    cell_values, neighbour_values = expression[cells] - centre, expression[unique_neighbours] - centre
    for rows in (cell_values, neighbour_values):
        rows -= rows.mean(axis=1, keepdims=True)
    cell_norms, neighbour_norms = (np.einsum("ij,ij->i", rows, rows) for rows in (cell_values, neighbour_values))
    square_norms = cell_norms[:, None] + neighbour_norms
    square_distances = square_norms - 2 * cell_values @ neighbour_values.T
    square_distances[square_distances < 1e-5 * square_norms] = 0
    return np.sqrt(np.take_along_axis(square_distances, inverse.reshape(neighbours.shape), axis=1))

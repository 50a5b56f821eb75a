"""Diffusion maps on an adaptive kernel (Setty et al. 2019)."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, eigsh

from cellplasticity.numerics.neighbours import (
    Neighbours,
    build_directed_graph,
    find_connecting_edges,
    find_nearest_neighbours,
)
from cellplasticity.numerics.pca import fix_signs

_MIN_SPARSE_SOLVER_SIZE = 300
_FILTER_DEGREE = 7


@dataclass(frozen=True)
class DiffusionMap:
    """The non-constant eigenpairs of the random walk, by descending eigenvalue. `components` have unit length.

    `kernel` holds the symmetric affinities. If `n_connected_components` exceeds 1, the kNN graph's components were
    joined by single edges, and distances between them are unreliable.
    """

    eigenvalues: np.ndarray
    components: np.ndarray
    kernel: sparse.csr_matrix
    n_connected_components: int


def compute_diffusion_map(
    points: np.ndarray, n_components: int = 10, *, k: int = 30, neighbours: Neighbours | None = None
) -> DiffusionMap:
    """Return the diffusion map of at least three `points`, on their `k` nearest or the precomputed `neighbours`."""
    indices, distances = neighbours or find_nearest_neighbours(points, min(k, len(points) - 1))
    bandwidth = distances[:, max(indices.shape[1] // 3 - 1, 0)]
    # Duplicate points would have zero bandwidth.
    bandwidth = np.where(bandwidth > 0, bandwidth, np.median(bandwidth[bandwidth > 0]) if bandwidth.any() else 1.0)
    kernel = build_directed_graph(indices, np.exp(-np.minimum(distances / bandwidth[:, None], 30)))
    sources, targets, _ = find_connecting_edges(points, indices)
    kernel = kernel + sparse.csr_matrix((np.full(len(sources), np.exp(-1)), (sources, targets)), shape=kernel.shape)
    kernel = (kernel + kernel.T).tocsr()

    inverse_root = sparse.diags(1 / np.sqrt(np.asarray(kernel.sum(axis=1)).ravel()))
    values, vectors = _compute_leading_eigenpairs(
        inverse_root @ kernel @ inverse_root, min(n_components + 1, len(points))
    )
    components = inverse_root @ vectors[:, 1:]
    components /= np.linalg.norm(components, axis=0)
    return DiffusionMap(values[1:], fix_signs(components), kernel, len(sources) + 1)


def count_components_before_gap(eigenvalues: np.ndarray) -> int:
    """Return the number of components before the largest eigengap, and at least two if there are two."""
    gaps = -np.diff(eigenvalues)[1:]
    return int(gaps.argmax()) + 2 if len(gaps) else len(eigenvalues)


def _compute_leading_eigenpairs(walk: sparse.csr_matrix, n_modes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `n_modes` largest eigenpairs, descending, of the symmetric `walk`, whose spectrum is in [−1, 1]."""
    n = walk.shape[0]
    if n < max(_MIN_SPARSE_SOLVER_SIZE, 4 * n_modes):
        values, vectors = linalg.eigh(walk.toarray(), subset_by_index=(n - n_modes, n - 1))
        return values[::-1], vectors[:, ::-1]

    # Reordering for locality reduces cache misses in the sparse products.
    order = csgraph.reverse_cuthill_mckee(walk.tocsr(), symmetric_mode=True)
    walk = walk.tocsr()[order][:, order]

    def apply_filter(vector: np.ndarray, cutoff: float) -> np.ndarray:
        """Apply a Chebyshev polynomial of `walk` that is within ±1 up to `cutoff` and rises steeply above it."""
        centre, radius = (cutoff - 1) / 2, (cutoff + 1) / 2
        previous, current = vector, (walk @ vector - centre * vector) / radius
        for _ in range(_FILTER_DEGREE - 1):
            previous, current = current, 2 * (walk @ current - centre * current) / radius - previous
        return current

    start = np.random.default_rng(0).standard_normal(n)
    for cutoff in (0.8, 0.0, -0.9):
        operator = LinearOperator((n, n), lambda vector, cutoff=cutoff: apply_filter(vector, cutoff), dtype=np.float64)
        filtered_eigenvalues, vectors = eigsh(
            operator, n_modes, which="LA", v0=start, ncv=max(3 * n_modes, 30), tol=1e-7
        )
        if filtered_eigenvalues.min() > 1:  # The filter preserves eigenvalue order only above the cutoff.
            break
    values = np.einsum("ij,ij->j", vectors, walk @ vectors)
    descending = np.argsort(-values)
    return values[descending], vectors[np.argsort(order)][:, descending]

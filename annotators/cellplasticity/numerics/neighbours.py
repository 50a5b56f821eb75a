"""Exact Euclidean nearest-neighbour search, and kNN graphs.

Points are partitioned into compact leaves, and searched for one leaf of queries at a time. Along the line between two
leaves' centres, the gap from a query to the other leaf's nearest point is a lower bound on their distance, and a leaf
that is too far is skipped. The others are screened by one float32 matrix product, and the remaining candidates are
measured in float64. The result is exact and independent of the thread count.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cellplasticity.lazy_modules import csgraph
from cellplasticity.numerics.groups import split_rows_by_group
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.threads import map_parallel

# Leaves grow beyond `_LEAF_SIZE` to keep within `_MAX_LEAVES`, since one bound is stored for each pair of leaves.
_LEAF_SIZE, _MAX_LEAVES = 512, 4096
# Far above the rounding error of a gap, in units of the largest centred coordinate.
_GAP_TOLERANCE = 1e-9
_POWER_ITERATIONS = 8
_N_ANCHORS = 10


class Neighbours(NamedTuple):
    """Queries × k arrays, by ascending distance. Ties are broken by the lower index."""

    indices: np.ndarray
    distances: np.ndarray


def find_nearest_neighbours(
    points: np.ndarray,
    k: int,
    *,
    queries: np.ndarray | None = None,
    progress: Callable[[float], None] | None = None,
) -> Neighbours:
    """Return the `k` nearest `points` of each of `queries` or, by default, of each point, excluding itself."""
    is_self_query = queries is None
    points = np.ascontiguousarray(points, dtype=np.float64)
    queries = points if queries is None else np.ascontiguousarray(queries, dtype=np.float64)
    if not 0 < k <= len(points) - is_self_query:
        raise ValueError(f"k must be from 1 to {len(points) - is_self_query} for {len(points)} points, got {k}.")
    if points.shape[1] != queries.shape[1] or not (np.isfinite(points).all() and np.isfinite(queries).all()):
        raise ValueError("Points and queries must be finite and have the same dimensions.")

    if not len(queries):
        return Neighbours(np.empty((0, k), np.int32), np.empty((0, k)))

    leaves = _partition_into_leaves(points)
    query_leaves = leaves if is_self_query else _partition_into_leaves(queries)
    order, starts = np.concatenate(leaves), np.cumsum([0, *map(len, leaves)])
    sorted_points = points[order]
    # Centre and rescale, so that the float32 screening neither cancels nor overflows.
    centre = points.mean(axis=0)
    scale = float(np.abs(sorted_points - centre).max()) or 1.0
    tolerance = 4 * (points.shape[1] + 4) * float(np.finfo(np.float32).eps)
    centred = (sorted_points - centre) / scale
    screening_matrix = np.column_stack([-2 * centred, (1 - tolerance) * (centred**2).sum(axis=1)]).astype(
        np.float32, order="C"
    )
    leaf_centres = np.add.reduceat(centred, starts[:-1]) / np.diff(starts)[:, None]
    query_centres = np.array([(queries[rows].mean(axis=0) - centre) / scale for rows in query_leaves])

    # Leaves × query leaves: the smallest projection of a leaf's points on the vector between the two centres.
    min_projections = np.empty((len(leaves), len(query_leaves)))

    def project_leaf(leaf: int) -> None:
        projections = centred[starts[leaf] : starts[leaf + 1]] @ (leaf_centres[leaf] - query_centres).T
        min_projections[leaf] = projections.min(axis=0)

    indices = np.empty((len(queries), k), dtype=np.int32)
    distances = np.empty((len(queries), k))

    def search_block(query_leaf: int) -> None:
        rows, vectors = query_leaves[query_leaf], leaf_centres - query_centres[query_leaf]
        block, lengths = queries[rows], np.maximum(np.linalg.norm(vectors, axis=1), 1e-100)
        centred_block = (block - centre) / scale
        gaps = (-vectors / lengths[:, None]) @ centred_block.T
        gaps += (min_projections[:, query_leaf] / lengths - _GAP_TOLERANCE)[:, None]
        heap_indices, heap_distances = np.full((len(rows), k), -1, np.int32), np.full((len(rows), k), np.inf)
        _search_leaves(
            block,
            rows if is_self_query else np.full_like(rows, -1),
            np.column_stack([centred_block, np.ones(len(rows))]).astype(np.float32, order="C"),
            (1 - tolerance) * (centred_block**2).sum(axis=1),
            np.argsort(lengths),
            gaps,
            sorted_points,
            order,
            starts,
            screening_matrix,
            (1 + tolerance) / scale**2,
            heap_indices,
            heap_distances,
        )
        ranking = np.lexsort((heap_indices, heap_distances))
        indices[rows] = np.take_along_axis(heap_indices, ranking, axis=1)
        distances[rows] = np.sqrt(np.take_along_axis(heap_distances, ranking, axis=1))

    map_parallel(project_leaf, range(len(leaves)))
    map_parallel(search_block, range(len(query_leaves)), progress)
    return Neighbours(indices, distances)


def interpolate_coordinates(points: np.ndarray, coordinates: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return coordinates for `queries` in the embedding `coordinates` of `points`.

    Each is the mean over the half of its neighbours' coordinates nearest their median. A plain mean could fall between
    two clusters.
    """
    anchors = coordinates[find_nearest_neighbours(points, min(_N_ANCHORS, len(points)), queries=queries).indices]
    distances = np.linalg.norm(anchors - np.median(anchors, axis=1, keepdims=True), axis=2)
    is_near = distances <= np.median(distances, axis=1, keepdims=True)
    return (anchors * is_near[..., None]).sum(axis=1) / is_near.sum(axis=1, keepdims=True)


def build_directed_graph(indices: np.ndarray, weights: np.ndarray | None = None) -> sparse.csr_matrix:
    """Return the kNN adjacency matrix. Row i holds the `weights` (by default 1) of the edges to `indices[i]`."""
    n, k = indices.shape
    values = np.ones(n * k, dtype=np.float32) if weights is None else weights.flatten()
    return sparse.csr_matrix((values, indices.flatten(), np.arange(0, n * k + 1, k)), shape=(n, n))


def build_symmetric_graph(indices: np.ndarray, weights: np.ndarray | None = None) -> sparse.csr_matrix:
    """Return the union of the kNN graph and its transpose, with the larger weight for mutual neighbours."""
    graph = build_directed_graph(indices, weights)
    graph.sort_indices()
    return graph.maximum(graph.T).tocsr()


def find_connecting_edges(points: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (sources, targets, lengths) of short edges that connect the components of the kNN graph `indices`.

    There is one edge fewer than there are components, so none for a connected graph.
    """
    n_components, component = csgraph.connected_components(build_directed_graph(indices), directed=False)
    ends, lengths = [], []
    for _ in range(n_components - 1):
        labels, sizes = np.unique(component, return_counts=True)
        is_smallest = component == labels[sizes.argmin()]
        inner_rows, outer_rows = np.flatnonzero(is_smallest), np.flatnonzero(~is_smallest)
        # Alternately move each end to the point nearest the other end, which avoids comparing all pairs.
        target = points[inner_rows].mean(axis=0)
        for _ in range(3):
            outer_end = outer_rows[((points[outer_rows] - target) ** 2).sum(axis=1).argmin()]
            inner_end = inner_rows[((points[inner_rows] - points[outer_end]) ** 2).sum(axis=1).argmin()]
            target = points[inner_end]
        ends.append((inner_end, outer_end))
        lengths.append(np.linalg.norm(points[inner_end] - points[outer_end]))
        component[inner_rows] = component[outer_end]
    sources, targets = np.array(ends, dtype=np.int64).reshape(-1, 2).T
    return sources, targets, np.array(lengths, dtype=np.float64)


def _partition_into_leaves(points: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each leaf: the points nearest to one centre of a partition along principal axes.

    The reassignment removes the outlying points of a leaf, which would weaken its bound on the distance.
    """
    leaf_size = max(_LEAF_SIZE, len(points) // _MAX_LEAVES + 1)
    leaves = _split_at_medians(points, np.arange(len(points)), leaf_size)
    origin, nearest = points.mean(axis=0), np.empty(len(points), np.intp)
    centres = np.array([points[rows].mean(axis=0) - origin for rows in leaves])
    half_norms = (centres**2).sum(axis=1) / 2

    def assign_rows(rows: np.ndarray) -> None:
        nearest[rows] = ((points[rows] - origin) @ centres.T - half_norms).argmax(axis=1)

    map_parallel(assign_rows, leaves)
    groups = filter(len, split_rows_by_group(nearest))
    return [leaf for rows in groups for leaf in _split_at_medians(points, rows, 2 * leaf_size)]


def _split_at_medians(points: np.ndarray, rows: np.ndarray, leaf_size: int) -> list[np.ndarray]:
    """Split `rows` recursively at the median of an approximate principal axis, into parts of at most `leaf_size`."""
    leaves, stack = [], [rows]
    while stack:
        rows = stack.pop()
        if len(rows) <= leaf_size:
            leaves.append(rows)
            continue
        sample = points[rows[:: len(rows) // _LEAF_SIZE]]
        sample -= sample.mean(axis=0)
        axis = sample[np.abs(sample).sum(axis=1).argmax()]
        for _ in range(_POWER_ITERATIONS):
            axis = sample @ axis @ sample
            axis /= np.abs(axis).max() or 1
        half = len(rows) // 2
        rows = rows[np.argpartition(points[rows] @ axis, half)]
        stack += [rows[half:], rows[:half]]
    return leaves


@compile_kernel()
def _search_leaves(
    queries: np.ndarray,
    excluded: np.ndarray,
    screening_queries: np.ndarray,
    norms: np.ndarray,
    leaves: np.ndarray,
    gaps: np.ndarray,
    points: np.ndarray,
    point_indices: np.ndarray,
    starts: np.ndarray,
    screening_matrix: np.ndarray,
    distance_factor: float,
    heap_indices: np.ndarray,
    heap_distances: np.ndarray,
) -> None:
    """Fill the queries × k max-heaps of indices and squared distances from `leaves`. Query i skips `excluded[i]`.

    `gaps` are leaves × queries lower bounds on the distance. They, the screening arrays and the queries' squared
    `norms` are in rescaled units, to which `distance_factor` converts a squared distance, rounding up.
    """
    n, n_dimensions = queries.shape
    active, active_queries = np.empty(n, dtype=np.int64), np.empty_like(screening_queries)
    for leaf in leaves:
        n_active = 0
        for i in range(n):
            active[n_active] = i
            n_active += gaps[leaf, i] * abs(gaps[leaf, i]) <= distance_factor * heap_distances[i, 0]
        if n_active == 0:
            continue
        for row in range(n_active):
            for axis in range(n_dimensions + 1):
                active_queries[row, axis] = screening_queries[active[row], axis]
        start, size = starts[leaf], starts[leaf + 1] - starts[leaf]
        approximations = np.dot(active_queries[:n_active], screening_matrix[start : start + size].T)
        for row in range(n_active):
            i = active[row]
            limit = np.float32(distance_factor * heap_distances[i, 0] - norms[i])
            n_passing = np.int32(0)
            for j in range(size):
                n_passing = np.int32(n_passing + (approximations[row, j] <= limit))
            if n_passing == 0:
                continue
            for j in range(size):
                if approximations[row, j] <= limit and point_indices[start + j] != excluded[i]:
                    distance = 0.0
                    for axis in range(n_dimensions):
                        distance += (queries[i, axis] - points[start + j, axis]) ** 2
                    _push_neighbour(heap_indices, heap_distances, i, point_indices[start + j], distance)
                    limit = np.float32(distance_factor * heap_distances[i, 0] - norms[i])


@compile_kernel(inline="always")
def _push_neighbour(heap_indices: np.ndarray, heap_distances: np.ndarray, i: int, index: int, distance: float) -> None:
    """Replace the root of query `i`'s max-heap with point `index` if that is nearer."""
    if (distance, index) < (heap_distances[i, 0], heap_indices[i, 0]):
        k, slot = heap_indices.shape[1], 0
        while 2 * slot + 1 < k:
            child = 2 * slot + 1
            if child + 1 < k and (heap_distances[i, child + 1], heap_indices[i, child + 1]) > (
                heap_distances[i, child],
                heap_indices[i, child],
            ):
                child += 1
            if (heap_distances[i, child], heap_indices[i, child]) <= (distance, index):
                break
            heap_distances[i, slot], heap_indices[i, slot] = heap_distances[i, child], heap_indices[i, child]
            slot = child
        heap_distances[i, slot], heap_indices[i, slot] = distance, index

"""Overlapping neighbourhoods of the kNN graph (Dann et al. 2022; Missarova et al. 2024).

Members are recomputed by breadth-first search on demand, so candidates that set cover discards take no memory.
"""

import heapq
from collections.abc import Callable

import numpy as np
from scipy import sparse

from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.neighbours import build_symmetric_graph
from cellplasticity.numerics.threads import map_parallel

MAX_REFINEMENT_NEIGHBOURS = 50


def refine_index_cells(neighbours: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """Replace each `sampled` cell by its neighbour in most triangles with its other neighbours, as Milo does."""
    graph = build_symmetric_graph(neighbours[:, :MAX_REFINEMENT_NEIGHBOURS])
    blocks = np.array_split(sampled, len(sampled) // 2000 + 1)
    return np.concatenate(
        map_parallel(lambda block: _refine_by_triangle_count(graph.indptr, graph.indices, block), blocks)
    )


def solve_set_cover(
    graph: sparse.csr_matrix, candidates: np.ndarray, order: int, progress: Callable[[float], None] | None = None
) -> np.ndarray:
    """Return a greedy subset of the index cells `candidates`, in their order, that covers the same cells."""
    find_members, find_interior = (_make_neighbourhood_finder(graph, steps) for steps in (order, order - 1))
    # A neighbourhood is its interior and their neighbours. Covered cells drop out of these adjacency lists.
    adjacency = graph + sparse.identity(graph.shape[0], graph.dtype, "csr")
    starts, ends, edges = (
        array.astype(np.uint32) for array in (adjacency.indptr, adjacency.indptr[1:], adjacency.indices)
    )
    covered, stamps = np.zeros(graph.shape[0], dtype=np.bool_), np.zeros(graph.shape[0], dtype=np.uint32)
    selected = []
    # Lazy greedy search: gains only decrease, so a popped candidate whose stored gain is current is the best.
    queue = [(-len(covered) - 1, index) for index in range(len(candidates))]
    iteration = 0
    while queue:
        iteration += 1
        if progress and iteration % 1000 == 0:
            progress(covered.mean())
        negative_gain, index = heapq.heappop(queue)
        cell = int(candidates[index])
        gain = _count_uncovered_neighbours(starts, ends, edges, find_interior(cell), covered, stamps, iteration)
        if gain == -negative_gain:
            selected.append(index)
            covered[find_members(cell)] = True
        elif gain:
            heapq.heappush(queue, (-gain, index))
    return candidates[sorted(selected)]


def build_neighbourhood_matrix(graph: sparse.csr_matrix, index_cells: np.ndarray, order: int) -> sparse.csr_matrix:
    """Return the boolean cells × neighbourhoods matrix of the cells within `order` edges of each index cell."""
    members = list(map(_make_neighbourhood_finder(graph, order), index_cells.tolist()))
    starts = np.cumsum([0, *map(len, members)])
    entries = (np.ones(starts[-1], dtype=np.bool_), np.concatenate(members), starts)
    return sparse.csc_matrix(entries, shape=(graph.shape[0], len(index_cells))).tocsr()


def _make_neighbourhood_finder(graph: sparse.csr_matrix, order: int) -> Callable[[int], np.ndarray]:
    """Return a function that maps an index cell to its neighbourhood's cells, reusing its buffers between calls."""
    starts, edges = graph.indptr, graph.indices.astype(np.uint32)
    seen, buffer = np.zeros(graph.shape[0], dtype=np.bool_), np.empty(graph.shape[0] + 1, dtype=np.uint32)
    return lambda cell: buffer[: _search_breadth_first(starts, edges, cell, order, seen, buffer)].copy()


@compile_kernel()
def _search_breadth_first(
    starts: np.ndarray, edges: np.ndarray, cell: int, order: int, seen: np.ndarray, buffer: np.ndarray
) -> int:
    """Write the cells within `order` edges of `cell` to `buffer` and return their count.

    `seen` must be all false on entry, and is restored on return. `buffer` has one entry more than `seen`.
    """
    buffer[0], seen[cell] = cell, True
    visited, size = 0, 1
    for _ in range(order):
        frontier = size
        for position in range(visited, frontier):
            for neighbour in edges[starts[buffer[position]] : starts[buffer[position] + 1]]:
                # Branch-free, since a repeat is unpredictable: the next cell overwrites it.
                buffer[size] = neighbour
                size += not seen[neighbour]
                seen[neighbour] = True
        visited = frontier
    for position in range(size):
        seen[buffer[position]] = False
    return size


@compile_kernel()
def _count_uncovered_neighbours(
    starts: np.ndarray,
    ends: np.ndarray,
    edges: np.ndarray,
    cells: np.ndarray,
    covered: np.ndarray,
    stamps: np.ndarray,
    stamp: int,
) -> int:
    """Count the distinct uncovered neighbours of `cells`, and delete the covered ones from their lists in `edges`.

    Counted cells are marked in `stamps` with `stamp`, which must differ in each call.
    """
    count = 0
    for cell in cells:
        neighbours, n_uncovered = edges[starts[cell] : ends[cell]], 0
        for neighbour in neighbours:
            is_uncovered = not covered[neighbour]
            count += is_uncovered & (stamps[neighbour] != stamp)
            neighbours[n_uncovered], stamps[neighbour] = neighbour, stamp
            n_uncovered += is_uncovered
        ends[cell] = starts[cell] + n_uncovered
    return count


@compile_kernel()
def _refine_by_triangle_count(starts: np.ndarray, edges: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    refined = np.empty_like(sampled)
    local_indices = np.full(len(starts) - 1, -1, dtype=np.int32)
    local_edges = np.empty(len(edges), dtype=np.int32)
    for index, cell in enumerate(sampled):
        neighbours = edges[starts[cell] : starts[cell + 1]]
        for i, neighbour in enumerate(neighbours):
            local_indices[neighbour] = i
        bounds = np.zeros(len(neighbours) + 1, dtype=np.int64)
        for i, neighbour in enumerate(neighbours):
            bounds[i + 1] = bounds[i]
            for second_neighbour in edges[starts[neighbour] : starts[neighbour + 1]]:
                if local_indices[second_neighbour] >= 0:
                    local_edges[bounds[i + 1]] = local_indices[second_neighbour]
                    bounds[i + 1] += 1
        marked_by, max_triangles = np.full(len(neighbours), -1), -1
        for i, neighbour in enumerate(neighbours):
            local_indices[neighbour] = -1
            triangles = 0
            for j in local_edges[bounds[i] : bounds[i + 1]]:
                marked_by[j] = i
            for j in local_edges[bounds[i] : bounds[i + 1]]:
                for edge in range(bounds[j], bounds[j + 1]):
                    triangles += marked_by[local_edges[edge]] == i
            if triangles > max_triangles or (triangles == max_triangles and neighbour < refined[index]):
                max_triangles, refined[index] = triangles, neighbour
    return refined

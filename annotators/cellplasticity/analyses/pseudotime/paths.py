"""Palantir's pseudotime (Setty et al. 2019): shortest paths from the root, refined iteratively from waypoints."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.neighbours import build_symmetric_graph, find_connecting_edges, find_nearest_neighbours
from cellplasticity.numerics.threads import map_parallel

_MAX_ITERATIONS = 24
_CELLS_PER_BLOCK, _SOURCES_PER_BLOCK = 4096, 64
# Waypoint weights below this fraction of a cell's largest weight are dropped.
_MIN_RELATIVE_WEIGHT = 1e-6
# In units of pseudotime.
_MIN_BRANCH_LENGTH = 0.15


def find_extreme_cells(space: np.ndarray) -> np.ndarray:
    """Return the cells with the minimum or maximum of any component."""
    return np.union1d(space.argmin(axis=0), space.argmax(axis=0))


def choose_waypoints(space: np.ndarray, n_waypoints: int, root: int) -> np.ndarray:
    """Return the waypoints, with `root` first.

    They include the extreme cells, and about `n_waypoints` more from max-min sampling of each component.
    """
    waypoints = list(find_extreme_cells(space))
    for component in np.ascontiguousarray(space.T):
        min_distances = np.abs(component - component[root])
        for _ in range(n_waypoints // space.shape[1]):
            waypoints.append(min_distances.argmax())
            np.minimum(min_distances, np.abs(component - component[waypoints[-1]]), out=min_distances)
    return np.concatenate([[root], np.setdiff1d(waypoints, [root])]).astype(np.int64)


def order_cells(
    space: np.ndarray, waypoints: np.ndarray, k: int = 30, progress: Callable[[float], None] | None = None
) -> np.ndarray:
    """Return pseudotime in [0, 1] from the first waypoint, on the graph of `k` nearest cells, self included."""
    distances = compute_path_lengths(build_connected_graph(space, k - 1), waypoints, progress)
    weights = _compute_waypoint_weights(distances)
    cell, waypoint = np.repeat(np.arange(len(space)), np.diff(weights.indptr)), weights.indices
    pair_distances = distances[waypoint, cell]
    time = distances[0].astype(np.float64)
    for _ in range(_MAX_ITERATIONS):
        # Each waypoint estimates a cell's time as its own time plus or minus the path length between them.
        waypoint_times = time[waypoints[waypoint]]
        estimates = np.where(
            waypoint == 0,
            pair_distances,
            waypoint_times + np.where(time[cell] < waypoint_times, -pair_distances, pair_distances),
        )
        time, previous_time = np.bincount(cell, estimates * weights.data), time
        if np.corrcoef(time, previous_time)[0, 1] > 0.9999:
            break
    return (time - time.min()) / np.ptp(time)


def find_branch_tips(points: np.ndarray, time: np.ndarray, k: int = 30) -> np.ndarray:
    """Return the waypoints that end a branch.

    Every path from such a waypoint to a later one first goes back in time by at least `_MIN_BRANCH_LENGTH`.
    """
    graph = build_connected_graph(points, max(min(k - 1, len(points) // 4) // 2, 1))
    # Add waypoints in decreasing time. Where two branches merge, measure the one with the earlier tip.
    branch_tips, terminals = np.full(len(time), -1), [int(time.argmax())]
    for waypoint in np.argsort(-time, kind="stable"):
        neighbours = graph.indices[graph.indptr[waypoint] : graph.indptr[waypoint + 1]]
        tips = sorted(set(branch_tips[neighbours].tolist()) - {-1}, key=lambda tip: (-time[tip], tip)) or [waypoint]
        branch_tips[waypoint] = tips[0]
        for tip in tips[1:]:
            branch_tips[branch_tips == tip] = tips[0]
            if time[tip] - time[waypoint] >= _MIN_BRANCH_LENGTH:
                terminals.append(tip)
    return np.unique(terminals)


def build_connected_graph(space: np.ndarray, k: int) -> sparse.csr_matrix:
    """Return the symmetric neighbour graph of edge lengths, with the shortest extra edges that connect it."""
    indices, lengths = find_nearest_neighbours(space, min(k, len(space) - 1))
    bridge_sources, bridge_targets, bridge_lengths = find_connecting_edges(space, indices)
    # A sparse matrix would drop the zero-length edge between duplicate cells.
    tiny = np.finfo(np.float32).tiny
    graph = build_symmetric_graph(indices, lengths + tiny)
    bridge_edges = sparse.csr_matrix((bridge_lengths + tiny, (bridge_sources, bridge_targets)), shape=graph.shape)
    return (graph + bridge_edges + bridge_edges.T).tocsr()


def compute_path_lengths(
    graph: sparse.csr_matrix, sources: np.ndarray, progress: Callable[[float], None] | None = None
) -> np.ndarray:
    """Return the sources × nodes shortest-path lengths in a symmetric `graph`."""
    # In this order most edges join nearby rows, which reduces cache misses.
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)
    inverse_order = np.argsort(order)
    graph, sources = graph[order][:, order], inverse_order[sources]
    edges = get_csr_arrays(graph, np.float32)
    lengths = np.empty((len(sources), len(order)), np.float32)

    def search_from_sources(block: tuple[np.ndarray, np.ndarray]) -> None:
        rows, sweep_order = block
        distances = np.full((len(order), _SOURCES_PER_BLOCK), np.inf, np.float32)
        distances[sources[rows], np.arange(len(rows))] = 0
        _relax_edges(*edges, sweep_order, distances, np.ones(len(order), bool), np.empty_like(distances[0]))
        lengths[rows] = distances.T[: len(rows), inverse_order]

    map_parallel(search_from_sources, _group_nearby_sources(graph, sources), progress)
    return lengths


def _group_nearby_sources(graph: sparse.csr_matrix, sources: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of indices into `sources`, each with all nodes in order of path length from its first source.

    Shortest paths from the block's other sources mostly follow that order too, so a few sweeps along it find them.
    """
    remaining = np.argsort(sources)
    while len(remaining):
        lengths = csgraph.dijkstra(graph, indices=sources[remaining[0]])
        nearest = np.argsort(lengths[sources[remaining]])[:_SOURCES_PER_BLOCK]
        yield remaining[nearest], np.argsort(lengths).astype(np.uint32)
        remaining = np.delete(remaining, nearest)


def _compute_waypoint_weights(distances: np.ndarray) -> sparse.csr_matrix:
    """Return cells × waypoints weights from a Gaussian kernel on path length, with Silverman's bandwidth."""
    means, variances = np.array([(row.mean(), row.var()) for row in distances], np.float64).T
    bandwidth = 1.06 * np.sqrt(variances.mean() + means.var()) * distances.size**-0.2
    blocks = []
    for start in range(0, distances.shape[1], _CELLS_PER_BLOCK):
        exponent = -0.5 * (distances[:, start : start + _CELLS_PER_BLOCK].T / np.float32(bandwidth)) ** 2
        exponent -= exponent.max(axis=1, keepdims=True)
        entries = np.nonzero(exponent > np.log(_MIN_RELATIVE_WEIGHT))
        weight = np.exp(exponent[entries], dtype=np.float64)
        blocks.append(
            sparse.csr_matrix((weight / np.bincount(entries[0], weight)[entries[0]], entries), exponent.shape)
        )
    return sparse.vstack(blocks, format="csr")


@compile_kernel()
def _relax_edges(
    indptr: np.ndarray,
    indices: np.ndarray,
    lengths: np.ndarray,
    sweep_order: np.ndarray,
    distances: np.ndarray,
    is_pending: np.ndarray,
    minima: np.ndarray,
) -> None:
    """Lower the nodes × sources `distances` to the shortest-path lengths, by Bellman-Ford sweeps.

    They run along `sweep_order` and back in turn. The result is Dijkstra's, but the loop over sources is vectorised.
    `minima` is a buffer for one row.
    """
    n_nodes, n_sources = distances.shape
    is_forward = has_changed = True
    while has_changed:
        has_changed = False
        for step in range(n_nodes):
            node = sweep_order[step if is_forward else n_nodes - 1 - step]
            if not is_pending[node]:
                continue
            is_pending[node], is_shorter = False, False
            for source in range(n_sources):
                minima[source] = np.inf
            for edge in range(indptr[node], indptr[node + 1]):
                neighbour, length = indices[edge], lengths[edge]
                for source in range(n_sources):
                    # The built-in `min` compiles to a masked store, which is five times slower.
                    minima[source] = np.minimum(minima[source], distances[neighbour, source] + length)
            for source in range(n_sources):
                is_shorter |= minima[source] < distances[node, source]
                distances[node, source] = np.minimum(distances[node, source], minima[source])
            if is_shorter:
                has_changed = True
                for edge in range(indptr[node], indptr[node + 1]):
                    is_pending[indices[edge]] = True
        is_forward = not is_forward

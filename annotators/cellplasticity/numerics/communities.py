"""Community detection in weighted graphs by the Louvain method (Blondel et al. 2008)."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from cellplasticity.numerics.groups import encode_one_hot, relabel_by_size
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.neighbours import build_directed_graph

# The number of random starts is this budget divided by the edge count: small graphs are cheap to cluster repeatedly and
# have the most local optima.
_EDGE_BUDGET = 3_000_000
_MAX_STARTS = 10


def cluster_louvain(graph: sparse.spmatrix, *, resolution: float = 1.0, seed: int = 0) -> np.ndarray:
    """Return each node's community label, numbered from 0 by descending size. Every community is connected.

    Edge weights must be non-negative. Direction is ignored: the weights of i → j and j → i are summed.
    """
    edges = _to_undirected(graph)
    if not edges.nnz:
        return np.arange(edges.shape[0])
    rng = np.random.default_rng(seed)
    n_starts = np.clip(_EDGE_BUDGET // edges.nnz, 1, _MAX_STARTS)
    partitions = (
        _split_disconnected_communities(edges, _optimize_partition(edges, resolution, rng)) for _ in range(n_starts)
    )
    return relabel_by_size(max(partitions, key=lambda labels: compute_modularity(edges, labels, resolution)))


def cluster_neighbour_graph(neighbours: np.ndarray, resolution: float = 1.0, seed: int = 0) -> np.ndarray:
    """Return the Louvain labels of the unweighted kNN graph given by the points × k index matrix `neighbours`."""
    return cluster_louvain(build_directed_graph(neighbours), resolution=resolution, seed=seed)


def _to_undirected(graph: sparse.spmatrix) -> sparse.csr_matrix:
    edges = sparse.csr_matrix(graph, dtype=np.float64)
    if not (np.isfinite(edges.data).all() and (edges.data >= 0).all()):
        raise ValueError("Edge weights must be finite and not negative.")
    return edges + edges.T


def _aggregate_edges(edges: sparse.csr_matrix, labels: np.ndarray) -> sparse.csr_matrix:
    """Return the communities × communities matrix of summed edge weights."""
    membership = encode_one_hot(labels)
    return membership.T.tocsr() @ (edges @ membership)


def compute_modularity(edges: sparse.csr_matrix, labels: np.ndarray, resolution: float) -> float:
    """Return the modularity of the partition `labels` of the symmetric graph `edges` at `resolution`."""
    weight_fractions = _aggregate_edges(edges, labels) / edges.sum()
    return float(weight_fractions.trace() - resolution * np.square(weight_fractions.sum(axis=1)).sum())


def _optimize_partition(edges: sparse.csr_matrix, resolution: float, rng: np.random.Generator) -> np.ndarray:
    """Move nodes locally, recurse on the aggregated graph, then refine by moving the nodes again."""
    degrees = np.asarray(edges.sum(axis=1)).ravel()

    def move_nodes(labels: np.ndarray) -> np.ndarray:
        order = rng.permutation(len(labels))
        _move_nodes(edges.indptr, edges.indices, edges.data, degrees, resolution, order, labels)
        return pd.factorize(labels)[0]

    labels = move_nodes(np.arange(len(degrees)))
    if labels.max() + 1 == len(labels):
        return labels
    return move_nodes(_optimize_partition(_aggregate_edges(edges, labels), resolution, rng)[labels])


def _split_disconnected_communities(edges: sparse.csr_matrix, labels: np.ndarray) -> np.ndarray:
    internal_edges = edges.copy()
    internal_edges.data[np.repeat(labels, np.diff(edges.indptr)) != labels[edges.indices]] = 0
    internal_edges.eliminate_zeros()
    return csgraph.connected_components(internal_edges, directed=False)[1]


@compile_kernel()
def _move_nodes(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    resolution: float,
    queue: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Move each node to the community with the largest modularity gain, updating `labels` in place.

    `queue` is a circular buffer. After a move, the node's neighbours outside its new community are queued again.
    """
    n = len(labels)
    null_scale = resolution / degrees.sum()
    volume, link_weights = np.zeros(n), np.zeros(n)
    for node in range(n):
        volume[labels[node]] += degrees[node]
    is_queued = np.ones(n, dtype=np.bool_)
    head, tail = 0, n
    while head < tail:
        node = queue[head % n]
        head += 1
        is_queued[node] = False
        for edge in range(indptr[node], indptr[node + 1]):
            if indices[edge] != node:
                link_weights[labels[indices[edge]]] += weights[edge]
        current = best = labels[node]
        volume[current] -= degrees[node]
        # The 1e-12 margin prevents rounding errors from moving a node back and forth indefinitely.
        best_gain = link_weights[current] - null_scale * degrees[node] * volume[current] + 1e-12 * degrees[node]
        for edge in range(indptr[node], indptr[node + 1]):
            candidate = labels[indices[edge]]
            gain = link_weights[candidate] - null_scale * degrees[node] * volume[candidate]
            if link_weights[candidate] > 0 and gain > best_gain:
                best, best_gain = candidate, gain
            link_weights[candidate] = 0
        volume[best] += degrees[node]
        labels[node] = best
        if best != current:
            for edge in range(indptr[node], indptr[node + 1]):
                neighbour = indices[edge]
                if labels[neighbour] != best and not is_queued[neighbour]:
                    queue[tail % n] = neighbour
                    tail += 1
                    is_queued[neighbour] = True

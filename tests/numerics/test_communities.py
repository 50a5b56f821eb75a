import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

from cellplasticity.numerics.communities import cluster_louvain, compute_modularity
from cellplasticity.numerics.groups import relabel_by_size


def build_ring_of_cliques(n_cliques, size):
    graph = sparse.block_diag([np.triu(np.ones((size, size)), 1)] * n_cliques).tolil()
    for clique in range(n_cliques):
        graph[clique * size, ((clique + 1) * size + 1) % graph.shape[0]] = 1
    return graph.tocsr()


def test_ring_of_cliques_is_recovered_with_known_modularity():
    graph = build_ring_of_cliques(6, 5)
    labels = cluster_louvain(graph)
    assert labels.tolist() == np.repeat(np.arange(6), 5).tolist()
    assert compute_modularity(graph + graph.T, labels, 1.0) == pytest.approx(10 / 11 - 1 / 6)


def test_low_resolution_merges_communities():
    assert cluster_louvain(build_ring_of_cliques(6, 5), resolution=0.01).max() == 0


def test_isolated_nodes_are_singleton_communities():
    assert cluster_louvain(sparse.csr_matrix((3, 3))).tolist() == [0, 1, 2]
    assert cluster_louvain(sparse.csr_matrix(([1.0], ([1], [2])), shape=(3, 3))).tolist() == [1, 0, 0]


@pytest.mark.parametrize("seed", range(3))
def test_louvain_is_deterministic(seed):
    graph = sparse.random(300, 300, 0.01, format="csr", random_state=seed)
    assert np.array_equal(cluster_louvain(graph, seed=seed), cluster_louvain(graph, seed=seed))


@pytest.mark.parametrize("seed", range(3))
def test_communities_are_connected(seed):
    graph = sparse.random(300, 300, 0.01, format="csr", random_state=seed)
    labels = cluster_louvain(graph, seed=seed)
    for members in (labels == label for label in np.unique(labels)):
        assert csgraph.connected_components(graph[members][:, members], directed=False)[0] == 1


def test_negative_weights_are_rejected():
    with pytest.raises(ValueError, match="not negative"):
        cluster_louvain(sparse.csr_matrix([[0, -1.0], [0, 0]]))


def test_groups_are_numbered_largest_first():
    assert relabel_by_size(np.array([7, 3, 3, 5])).tolist() == [1, 0, 0, 2]

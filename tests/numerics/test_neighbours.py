import numpy as np
import pytest
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from cellplasticity.numerics import neighbours
from cellplasticity.numerics.neighbours import build_symmetric_graph, find_connecting_edges, find_nearest_neighbours

RNG = np.random.default_rng(0)
POINT_CLOUDS = {
    "noise": RNG.normal(size=(900, 30)),
    "tied": RNG.integers(0, 4, size=(700, 3)).astype(float),
    "tight clusters far apart": RNG.normal(size=(800, 5)) * 1e-3 + RNG.integers(0, 2, size=(800, 1)) * 1e5,
    "tiny": RNG.normal(size=(600, 2)) * 1e-30,
    "one point repeated": np.ones((300, 4)),
    "a line": RNG.normal(size=(600, 1)),
}


@pytest.mark.parametrize("cloud", POINT_CLOUDS)
def test_neighbours_match_stable_brute_force_sort(cloud, monkeypatch):
    monkeypatch.setattr(neighbours, "_LEAF_SIZE", 32)
    points = POINT_CLOUDS[cloud]
    squared = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(squared, np.inf)
    result = find_nearest_neighbours(points, 12)
    np.testing.assert_array_equal(result.indices, np.argsort(squared, axis=1, kind="stable")[:, :12])
    np.testing.assert_allclose(result.distances**2, np.sort(squared, axis=1)[:, :12])


def test_k_may_equal_point_count_with_queries():
    points, queries = POINT_CLOUDS["noise"][:300], 3 * POINT_CLOUDS["noise"][300:]
    result = find_nearest_neighbours(points, 300, queries=queries)
    np.testing.assert_array_equal(result.indices, np.argsort(cdist(queries, points), axis=1))


def test_k_above_number_of_other_points_is_rejected():
    with pytest.raises(ValueError, match="from 1 to 4 for 5 points, got 5"):
        find_nearest_neighbours(np.eye(5), 5)


def test_non_finite_points_are_rejected():
    with pytest.raises(ValueError, match="finite"):
        find_nearest_neighbours(np.full((5, 2), np.nan), 2)


@pytest.fixture
def indices():
    return np.array([[2, 1], [0, 2], [1, 0], [2, 1]], dtype=np.int32)


def test_symmetric_graph_is_union_of_directions(indices):
    expected = [[0, 1, 1, 0], [1, 0, 1, 1], [1, 1, 0, 1], [0, 1, 1, 0]]
    np.testing.assert_array_equal(build_symmetric_graph(indices).toarray(), expected)


def test_symmetric_graph_does_not_modify_indices(indices):
    build_symmetric_graph(indices)
    assert indices[0].tolist() == [2, 1]


def test_connecting_edges_join_components_at_closest_points():
    points = np.concatenate([np.arange(10), 100 + np.arange(12), 150 + np.arange(11)])[:, None].astype(float)
    indices = find_nearest_neighbours(points, 3).indices
    assert csgraph.connected_components(build_symmetric_graph(indices))[0] == 3
    first, second, lengths = find_connecting_edges(points, indices)
    assert sorted(map(sorted, zip(first, second, strict=True))) == [[9, 10], [21, 22]]
    assert sorted(lengths) == [39, 91]

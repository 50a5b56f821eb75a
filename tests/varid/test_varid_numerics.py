import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

from cellplasticity.analyses.raceid.som import fit_self_organising_map, merge_nodes
from cellplasticity.analyses.raceid.variance_curve import fit_curve
from cellplasticity.analyses.raceid.varid.comparison import compare_groups
from cellplasticity.analyses.raceid.varid.links import assess_links
from cellplasticity.analyses.raceid.varid.local_variance import compute_local_moments, compute_overlap_factor
from cellplasticity.analyses.raceid.varid.transitions import compute_exit_probability, compute_group_transitions
from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.numerics.neighbours import build_directed_graph


def build_complete_neighbours(n_cells):
    return np.array([np.delete(np.arange(n_cells), cell) for cell in range(n_cells)])


def to_float32_csr(counts):
    return sparse.csr_matrix(counts, dtype=np.float32)


@pytest.mark.parametrize("scale", [0.5, 20, 5000])
def test_link_tests_match_scipy(scale):
    rng = np.random.default_rng(1)
    counts = rng.poisson(scale * rng.lognormal(0, 1, 60) * rng.gamma(300, 1 / 300, (8, 60)))
    tests = assess_links(to_float32_csr(counts), build_complete_neighbours(8))
    shares = counts / counts.sum(axis=1, keepdims=True)
    weights = optimize.nnls(np.vstack([shares[1:].T, np.full(7, 1e3)]), np.append(shares[0], 1e3))[0]
    assert_allclose(tests.weights[0], weights, atol=2e-5)
    mean = np.average(counts + 1, axis=0, weights=[1, *tests.weights[0]])
    size = fit_curve(counts.mean(axis=0), counts.var(axis=0, ddof=1)).predict_size(mean)
    cdf = stats.nbinom.cdf(counts[1:] + 1, size, size / (size + mean))
    tails = np.where(counts[1:] + 1 <= mean, cdf, 1 - cdf)
    assert_allclose(tests.smallest_tails[0], np.sort(tails)[:, :3], rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize("counts", [np.tile(np.arange(20), (5, 1)), np.zeros((5, 20))], ids=["identical", "empty"])
def test_degenerate_cells_retain_links(counts):
    assert (assess_links(to_float32_csr(counts), build_complete_neighbours(5)).compute_probabilities() > 0.99).all()


def test_links_to_outlier_cell_are_pruned():
    counts = np.random.default_rng(0).poisson(np.geomspace(0.5, 30, 300), (20, 300))
    counts[-1, :5] = 60
    probabilities = assess_links(to_float32_csr(counts), build_complete_neighbours(20)).compute_probabilities()
    assert (probabilities[:-1, -1] < 0.01).all()
    assert (probabilities[:-1, :-1] > 0.01).all()


@pytest.mark.parametrize(("n_cells", "decimals"), [(30, 9), (30, 1), (400, 1)])
def test_rank_sums_match_scipy(n_cells, decimals):
    rng = np.random.default_rng(n_cells)
    values, groups = rng.random((n_cells, 6)).round(decimals).astype(np.float32), rng.integers(-1, 3, n_cells)
    actual = compare_groups(values, encode_one_hot(groups))
    for group in range(3):
        method = "exact" if decimals == 9 else "asymptotic"
        expected = stats.mannwhitneyu(
            values[groups == group], values[groups != group], alternative="greater", method=method
        )
        assert_allclose(actual.p_value[group], expected.pvalue, rtol=1e-5)


def test_constant_gene_has_p_value_one():
    comparison = compare_groups(np.zeros((60, 1), np.float32), encode_one_hot(np.arange(60) % 2))
    assert comparison.p_value.tolist() == [[1], [1]]


@pytest.fixture
def three_cell_graph():
    return sparse.csr_matrix([[0, 1, 0.5], [1, 0, 0], [0, 0, 0]])


def test_group_transitions_on_small_graph(three_cell_graph):
    assert_allclose(compute_group_transitions(three_cell_graph, np.array([0, 0, 1]), 2), [[11 / 12, 1 / 12], [0, 1]])


def test_exit_probability_on_small_graph(three_cell_graph):
    assert_allclose(compute_exit_probability(three_cell_graph, np.array([0, 0, 1])), [1 / 6, 0, 0])


def test_local_moments_on_small_graph(three_cell_graph):
    mean, variance = compute_local_moments(np.array([[1], [3], [8]]), three_cell_graph)
    assert_allclose([mean.ravel(), variance.ravel()], [[4, 2, 8], [13, 2, 0]])


def test_overlap_factor_equals_variance_inflation():
    rng = np.random.default_rng(0)
    links = build_directed_graph(
        np.array([rng.choice(neighbours, 8, replace=False) for neighbours in build_complete_neighbours(100)])
    )
    means = compute_local_moments(rng.normal(size=(100, 4000)), links)[0]
    assert compute_overlap_factor(links) == pytest.approx(means.sum(axis=0).var() / means.var(axis=1).sum(), rel=0.1)


def test_self_organising_map_recovers_modules_in_peak_order():
    truth = np.random.default_rng(0).permutation(90) % 3
    shapes = np.exp(-np.square(np.linspace(0, 2, 30) - truth[:, None]) * 4)
    profiles = stats.zscore(shapes + np.random.default_rng(1).normal(0, 0.05, shapes.shape), axis=1)
    assert merge_nodes(profiles, fit_self_organising_map(profiles, 18), 0.85, 5).tolist() == (truth + 1).tolist()

import numpy as np
import pytest
from scipy.stats import spearmanr

from cellplasticity.numerics.diffusion import compute_diffusion_map, count_components_before_gap


def simulate_spiral(n):
    rng = np.random.default_rng(0)
    time = np.sort(rng.uniform(size=n))
    return time, np.column_stack([np.cos(5 * time), np.sin(5 * time), time]) + rng.normal(0, 0.02, (n, 3))


@pytest.mark.parametrize(
    "points", [simulate_spiral(100)[1], simulate_spiral(600)[1], np.random.default_rng(1).normal(size=(400, 30))]
)
def test_components_are_leading_nonconstant_eigenvectors(points):
    result = compute_diffusion_map(points, 6)
    walk = result.kernel.toarray() / result.kernel.toarray().sum(axis=1, keepdims=True)
    np.testing.assert_allclose(result.eigenvalues, np.sort(np.linalg.eigvals(walk).real)[::-1][1:7], atol=1e-8)
    np.testing.assert_allclose(walk @ result.components, result.components * result.eigenvalues, atol=1e-6)


def test_first_component_orders_points_along_curve():
    time, points = simulate_spiral(600)
    assert abs(spearmanr(compute_diffusion_map(points).components[:, 0], time)[0]) > 0.98


def test_disconnected_graph_with_duplicates_gives_finite_components():
    points = simulate_spiral(200)[1]
    result = compute_diffusion_map(np.vstack([points, points + 50, np.zeros((40, 3)) - 50]))
    assert result.n_connected_components == 3
    assert result.eigenvalues.max() < 1
    assert np.isfinite(result.components).all()


def test_eigengap_selects_at_least_two_components():
    assert count_components_before_gap(np.array([0.99, 0.7, 0.69, 0.68, 0.6, 0.59])) == 4

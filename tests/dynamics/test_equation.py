import numpy as np
import pytest
import torch
from dynamics.time_courses import DIFFUSION, DRIFT, GROWTH, INITIAL_STD
from scipy import sparse, stats

from cellplasticity.analyses.dynamics.density import compute_energy_distance, estimate_log_density
from cellplasticity.analyses.dynamics.equation import Fields, LogDensity, compute_residual, simulate_particles
from cellplasticity.analyses.dynamics.local_change import compute_expected_change, select_forward_edges
from cellplasticity.analyses.dynamics.model import DynamicsModel, ModelFrame


def compute_gradient(values, inputs):
    return torch.autograd.grad(values.sum(), inputs, create_graph=True)[0]


def compute_divergence(vectors, states):
    return sum(compute_gradient(vectors[:, axis], states)[:, axis] for axis in range(states.shape[1]))


def sample_points(dimensions):
    values = torch.rand(50, dimensions + 1, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return (2 * values[:, 1:] - 1).requires_grad_(), (0.1 + 1.8 * values[:, 0]).requires_grad_()


def build_constant_fields(states, times=None, drift=DRIFT):
    ones = torch.ones(len(states), dtype=states.dtype)
    return Fields(GROWTH * ones, ones[:, None] * torch.tensor(drift).to(ones), DIFFUSION * ones, 0 * states)


def test_residual_vanishes_only_for_analytic_solution():
    states, times = sample_points(2)
    variance = INITIAL_STD**2 + 2 * DIFFUSION * times
    log_u = (
        GROWTH * times - variance.log() - (states - times[:, None] * torch.tensor(DRIFT)).square().sum(1) / 2 / variance
    )
    slope = compute_gradient(log_u, states)
    density = LogDensity(compute_gradient(log_u, times), slope, compute_divergence(slope, states))
    assert compute_residual(density, build_constant_fields(states), 0).abs().max() < 1e-12
    assert compute_residual(density, build_constant_fields(states, drift=-DRIFT), 0).abs().median() > 1


def test_model_residual_matches_autograd():
    generator = torch.Generator().manual_seed(1)
    frame = ModelFrame("state_time", np.arange(3.0), 0.25 * np.arange(3), np.zeros(3), 1.0)
    model = DynamicsModel(frame, generator).double()
    for network in model.children():
        network.output_weight.data = 0.2 * torch.randn(network.output_weight.shape, generator=generator).double()
    states, times = sample_points(3)
    u = torch.exp(model.compute_log_probability(states, times) + 0.25 * times)
    growth, drift, diffusion, _ = model.compute_fields(states, times)
    right = (
        compute_divergence(diffusion[:, None] * compute_gradient(u, states) - drift * u[:, None], states) + growth * u
    )
    torch.testing.assert_close(model.compute_residual(states, times), (compute_gradient(u, times) - right) / u)


def test_particles_follow_the_analytic_solution():
    start, stop = torch.zeros(20_000), torch.full((20_000,), 4.0)
    *_, (end, _) = simulate_particles(
        build_constant_fields, torch.zeros(20_000, 2), start, stop, 5, torch.Generator().manual_seed(0)
    )
    np.testing.assert_allclose(end.states.mean(dim=0), 4 * DRIFT, atol=0.01)
    np.testing.assert_allclose(end.states.var(dim=0), 8 * DIFFUSION, rtol=0.03)
    np.testing.assert_allclose(end.log_masses, 4 * GROWTH, rtol=1e-5)


def test_model_time_is_strictly_increasing_for_uneven_intervals():
    days = np.array([3.0, 7, 12, 27, 49, 76, 112, 161, 269])
    frame, between = ModelFrame("state_time", days, np.zeros(9), np.zeros(1), 1.0), np.linspace(3, 269, 999)
    np.testing.assert_allclose(frame.to_model_time(days), np.arange(9), atol=1e-12)
    assert (frame.to_model_time(between, 1) > 0).all()
    np.testing.assert_allclose(frame.to_days(frame.to_model_time(between)), between, rtol=1e-3)


def test_kernel_density_excludes_self_kernel():
    points = np.random.default_rng(0).normal(5, 1, (40, 3))
    kernels = np.array([stats.multivariate_normal(point, 0.25).pdf(points) for point in points])
    np.testing.assert_allclose(
        estimate_log_density(points, points, 0.5, np.full(40, -1)), np.log(kernels.mean(0)), atol=1e-4
    )
    np.fill_diagonal(kernels, 0)
    np.testing.assert_allclose(
        estimate_log_density(points, points, 0.5, np.arange(40)), np.log(kernels.sum(0) / 39), atol=1e-4
    )


def test_energy_distance_matches_scipy():
    rng = np.random.default_rng(0)
    first, second, masses = rng.normal(size=600), rng.normal(1, 1, 600), rng.random(600)
    expected = stats.energy_distance(first, second, masses) ** 2
    assert compute_energy_distance(first[:, None], second[:, None], masses) == pytest.approx(expected, abs=0.01)


def test_local_change_is_weighted_mean_step_to_later_neighbours():
    states = np.array([[0.0, 0], [1, 0], [0, 2]])
    graph = sparse.csr_matrix([[0, 3.0, 1], [3, 0, 1], [1, 1, 0]])
    changes = compute_expected_change(select_forward_edges(graph, np.array([0, 1, 2])), states)
    np.testing.assert_allclose(changes, [[0.75, 0.5], [-1, 2], [0, 0]])

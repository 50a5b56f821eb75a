import numpy as np
import pytest
from scipy import sparse

from cellplasticity.analyses.regulators.perturb_tf import simulation
from cellplasticity.analyses.regulators.perturb_tf.grid import Grid
from cellplasticity.analyses.regulators.tf_network import ridge
from cellplasticity.analyses.regulators.tf_network.imputation import select_balanced_neighbours
from cellplasticity.analyses.regulators.tf_network.network import compute_neighbour_distances
from cellplasticity.numerics.neighbours import find_nearest_neighbours

CHAIN = sparse.csr_matrix(np.array([[0, 0.5, 0], [0, 0, 0.4]], np.float32))


def knock_out(expression, perturbed, scale=0.0):
    change = simulation.propagate_perturbation(np.array([expression], np.float32), CHAIN, np.array([perturbed]), scale)
    return change[0, 0]


def test_knockout_propagates_along_chain():
    np.testing.assert_allclose(knock_out([2, 3, 3], [True, False]), [-2, -1, -0.4], rtol=1e-6)


def test_expression_is_bounded_by_zero():
    np.testing.assert_allclose(knock_out([2, 0.5, 3], [True, False]), [-2, -0.5, -0.2], rtol=1e-6)


def test_unexpressed_factor_is_clamped_at_zero():
    np.testing.assert_allclose(knock_out([2, 0, 3], [True, True], scale=3)[1:], 0)


def test_scale_multiplies_counts():
    assert np.expm1(2 + knock_out([2, 3, 3], [True, False], scale=0.5)[0]) == pytest.approx(np.expm1(2) / 2)
    assert not knock_out([2, 3, 3], [True, False], scale=1).any()


@pytest.mark.parametrize("seed", range(3))
def test_shifts_match_reference_formula(seed):
    rng = np.random.default_rng(seed)
    expression, xy = rng.gamma(2, size=(60, 40)).astype(np.float32), rng.normal(size=(60, 2))
    cells = np.arange(10, 15)
    neighbours = find_nearest_neighbours(xy, 12).indices[cells]
    expression[neighbours[0, 0]] = expression[cells[0]]
    change = np.stack([rng.normal(size=(5, 40)), np.zeros((5, 40))], axis=1).astype(np.float32)
    correlations = simulation.compute_correlations(
        change, expression, cells, neighbours, compute_neighbour_distances(expression, cells, neighbours)
    )
    shifts = simulation.compute_shifts(correlations, xy, cells, neighbours)
    for row, cell in enumerate(cells):
        steps = expression[neighbours[row]] - expression[cell]
        weights = np.exp([np.corrcoef(change[row, 0], step)[0, 1] / 0.05 if step.any() else 0 for step in steps])
        directions = xy[neighbours[row]] - xy[cell]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        np.testing.assert_allclose(shifts[row, 0], (weights / weights.sum() - 1 / 12) @ directions, atol=1e-4)
    assert not shifts[:, 1].any()


def test_shuffle_permutes_magnitudes_with_random_signs():
    change = np.random.default_rng(0).random((200, 5), np.float32)
    control = simulation.shuffle_changes(change, np.random.default_rng(0))
    np.testing.assert_array_equal(np.sort(np.abs(control), axis=0), np.sort(change, axis=0))
    assert (control < 0).mean() == pytest.approx(0.5, abs=0.06)


def test_shuffle_does_not_modify_input():
    change = np.random.default_rng(0).random((200, 5), np.float32)
    original = change.copy()
    simulation.shuffle_changes(change, np.random.default_rng(0))
    np.testing.assert_array_equal(change, original)


@pytest.mark.parametrize("units", [1e-3, 1, 1e3])
def test_grid_is_independent_of_embedding_units(units):
    xy = np.random.default_rng(0).random((4000, 2))
    grid = Grid(xy * units, xy[:, 0])
    scores = grid.compute_scores(np.tile([[1.0, 0], [-1, 0], [0, 1]], (4000, 1, 1)))[grid.is_occupied]
    np.testing.assert_allclose(scores.mean(axis=0), [1, -1, 0], atol=0.05)
    np.testing.assert_allclose(grid.interpolate_values(grid.points[:, 1], xy * units), xy[:, 1] * units)


def test_refit_matches_scikit_learn_ridge():
    from sklearn.linear_model import Ridge

    expression = np.random.default_rng(0).gamma(2, size=(80, 6)).astype(np.float32)
    edges = sparse.csc_matrix((np.ones(3), ([0, 2, 1], [4, 4, 0])), (3, 6))
    fits = ridge.refit_edges(expression, edges).toarray()
    np.testing.assert_allclose(fits[[0, 2], 4], Ridge(10).fit(expression[:, [0, 2]], expression[:, 4]).coef_, 1e-3)
    assert np.count_nonzero(fits) == 3


@pytest.fixture
def expression():
    """Twenty genes, of which six are regulators, with the edges 0 → 1, 2 → 10 and 3 → 11."""
    rng = np.random.default_rng(0)
    expression = rng.normal(size=(300, 20)).astype(np.float32)
    expression[:, [1, 10, 11]] += expression[:, [0, 2, 3]] * [1, -1, 1]
    return expression


def test_strongest_edges_are_the_simulated_ones(expression):
    regulator_std = expression[:, :6].std(axis=0)
    strongest = ridge.select_edges(expression, regulator_std, None, 4)
    assert set(zip(*strongest.nonzero(), strict=True)) == {(0, 1), (1, 0), (2, 10), (3, 11)}


def test_complete_prior_equals_no_prior(expression):
    regulator_std, full_prior = expression[:, :6].std(axis=0), sparse.csc_matrix(~np.eye(6, 20, dtype=bool))
    unconstrained, constrained = (
        ridge.select_edges(expression, regulator_std, prior, 50).toarray() for prior in (None, full_prior)
    )
    np.testing.assert_array_equal(unconstrained, constrained)


def test_balanced_neighbours_respect_max_uses():
    candidates = find_nearest_neighbours(np.random.default_rng(0).normal(size=(300, 30)), 40).indices
    neighbours = select_balanced_neighbours(candidates, np.arange(300), 5, 20)
    assert np.bincount(neighbours[:, 1:].ravel()).max() == 20 < np.bincount(candidates[:, :5].ravel()).max()
    np.testing.assert_array_equal(neighbours[:, 0], np.arange(300))

"""The fitting steps that avoid work, against the direct formulas."""

from unittest.mock import patch

import numpy as np
import pytest
from helpers import simulate_dataset
from model_helpers import fit_adata, score_adata
from scipy import sparse

from cellplasticity.models.calibration import softmax
from cellplasticity.models.default import head
from cellplasticity.models.default.regression import Regression
from cellplasticity.models.default.sampled_hessian import estimate_hessian
from cellplasticity.models.mixing import Mixing


def simulate_head_inputs(n_rows=2000, n_types=6):
    """Return the arguments of `HeadFit`. Its last row is a guard row."""
    rng, labels = np.random.default_rng(0), np.arange(n_rows) % n_types
    by_type = rng.normal(size=(3, n_rows, n_types)) + np.eye(n_types)[labels]
    features = np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, 4))])
    return by_type.astype(np.float32), features.astype(np.float32), labels, np.arange(n_rows), 1


def test_warm_start_reaches_the_same_head_with_one_exact_hessian(monkeypatch):
    adata = simulate_dataset(1500, types=tuple("ABCDEFGH"))
    expected = score_adata(fit_adata(adata), adata).probabilities
    monkeypatch.setattr(head, "_MIN_WARM_START_COST", 0)
    with patch.object(
        head.HeadFit, "_compute_hessian", autospec=True, side_effect=head.HeadFit._compute_hessian
    ) as spy:
        np.testing.assert_allclose(score_adata(fit_adata(adata), adata).probabilities, expected, atol=2e-3)
    assert spy.call_count == 1


def test_newton_stops_when_the_loss_stalls(monkeypatch):
    inputs, compute_hessian = simulate_head_inputs(), head.HeadFit._compute_hessian
    expected = head.HeadFit(*inputs).head
    # Rounding keeps the decrement above this tolerance.
    monkeypatch.setattr(head, "_TOLERANCE", 1e-20)
    with patch.object(head.HeadFit, "_compute_hessian", autospec=True, side_effect=compute_hessian) as spy:
        np.testing.assert_allclose(head.HeadFit(*inputs).head.shared_weights, expected.shared_weights, atol=1e-2)
    assert spy.call_count < 20


@pytest.mark.parametrize(("min_curvature", "tolerance"), [(1e-12, 1e-6), (0.01, 0.01)])
def test_sampled_hessian_approaches_the_direct_formula(min_curvature, tolerance):
    by_type, features, *_ = simulate_head_inputs()
    probabilities, identity = softmax(by_type.sum(axis=0)), np.eye(by_type.shape[2])
    # Rows × types × weights: the gradients of the logits.
    gradients = np.dstack([*by_type, np.kron(identity, features[:, None])])
    gradients -= np.vecmat(probabilities, gradients)[:, None]
    expected = np.einsum("ik,ikv,ikw->vw", probabilities, gradients, gradients)
    hessian = estimate_hessian(by_type, features, probabilities, np.full(len(features), min_curvature))
    np.testing.assert_allclose(np.triu(hessian), np.triu(expected), atol=tolerance * expected.max())


def test_centroids_are_the_weighted_products_of_expression_and_residuals():
    adata = simulate_dataset()
    # The fourth type has no cells, as in a member whose held-out sample has all of them.
    values, labels = sparse.csr_matrix(adata.X, dtype=np.float32).log1p(), adata.obs["cell_type"].factorize()[0]
    regression = Regression.fit(values, labels, 4)
    residuals = regression.residuals * (1 - regression.leverage[:, None])
    expected = values.T @ residuals * regression.space.gene_weights[:, None] ** 2
    np.testing.assert_allclose(regression.centroids, expected, atol=1e-4 * np.abs(expected).max())


def test_mixing_weights_are_pairwise_linear_discriminants():
    rng, n_types, labels = np.random.default_rng(0), 6, np.arange(300) % 6
    scores = rng.normal(size=(300, 12)) @ rng.normal(size=(12, 12)) + 100 * np.tile(np.eye(n_types), 2)[labels]
    mixing = Mixing.fit(scores, labels, np.full(300, 500))
    means = np.array([scores[labels == code].mean(axis=0) for code in range(n_types)])
    for a, b in np.argwhere(~np.eye(n_types, dtype=bool)):
        types = np.array([a, b, *mixing.neighbours[a]])
        columns = np.append(types, types + n_types)
        residuals, difference = (scores - means[labels])[:, columns], (means[b] - means[a])[columns]
        covariance = residuals[labels == a].T @ residuals[labels == a] + 10 * residuals.T @ residuals / 300
        weights = np.linalg.solve(covariance + 0.02 * np.diag(covariance.diagonal()), difference)
        weights /= weights @ difference
        np.testing.assert_allclose(mixing.weights[a, b], weights, atol=1e-7)
        shares = scores[labels == a][:, columns] @ weights
        np.testing.assert_allclose(mixing.centres[a, b], np.median(shares), atol=1e-6)

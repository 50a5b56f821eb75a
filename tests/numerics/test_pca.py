import numpy as np
import pytest
from scipy import sparse

from cellplasticity.numerics.pca import compute_leading_eigenpairs, compute_pca, select_variable_genes


def simulate_log_counts(shape):
    return np.log1p(np.random.default_rng(0).poisson(1.0, shape)).astype(np.float32)


@pytest.mark.parametrize("shape", [(200, 40), (30, 90)])
@pytest.mark.parametrize("scale", [False, True])
class TestBlockwisePca:
    @pytest.fixture(autouse=True)
    def use_small_blocks(self, monkeypatch):
        monkeypatch.setattr("cellplasticity.numerics.pca._BLOCK_ENTRIES", 1000)

    def test_scores_match_full_svd(self, shape, scale):
        dense = simulate_log_counts(shape)
        centred = (dense - dense.mean(axis=0)) / (dense.std(axis=0, ddof=1) if scale else 1)
        left, singular, _ = np.linalg.svd(centred, full_matrices=False)
        result = compute_pca(sparse.csr_matrix(dense), 5, scale=scale)
        np.testing.assert_allclose(np.abs(result.scores), np.abs(left[:, :5] * singular[:5]), atol=2e-3)

    def test_dense_input_matches_sparse(self, shape, scale):
        dense = simulate_log_counts(shape)
        expected = compute_pca(sparse.csr_matrix(dense), 5, scale=scale)
        np.testing.assert_allclose(compute_pca(dense, 5, scale=scale).scores, expected.scores, atol=1e-4)

    def test_dense_input_is_not_modified(self, shape, scale):
        dense = simulate_log_counts(shape)
        compute_pca(dense, 5, scale=scale)
        np.testing.assert_array_equal(dense, simulate_log_counts(shape))


@pytest.fixture
def rank_3_matrix():
    rng = np.random.default_rng(1)
    return rng.normal(size=(100, 3)) @ rng.normal(size=(3, 20))


def test_rank_limits_component_count(rank_3_matrix):
    assert compute_pca(rank_3_matrix, 10).scores.shape == (100, 3)


def test_score_signs_are_independent_of_gene_order(rank_3_matrix):
    expected = compute_pca(rank_3_matrix, 10).scores
    np.testing.assert_allclose(compute_pca(rank_3_matrix[:, ::-1], 10).scores, expected, atol=1e-3)


@pytest.fixture
def log_counts():
    """Return 600 genes, of which the first 15 are overdispersed and the last is constant."""
    rng = np.random.default_rng(2)
    rates = np.tile(rng.uniform(1, 3, 600), (500, 1))
    rates[:, :15] *= rng.choice([0.1, 1.9], size=(500, 15))
    rates[:, -1] = 0
    return sparse.csr_matrix(np.log1p(rng.poisson(rates)))


def test_overdispersed_genes_are_selected(log_counts):
    assert set(range(15)) <= set(select_variable_genes(log_counts, 25))


def test_constant_gene_is_never_selected(log_counts):
    assert select_variable_genes(log_counts, 1000).tolist() == list(range(599))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "spectrum",
    [[], [3], [9, 4, 1], [5, 5, 5, 2, 2], np.linspace(2, 1, 400), np.r_[8, 8, 8, np.linspace(2, 1, 397)]],
    ids=["zero", "one", "low rank", "repeated", "flat", "repeated above noise"],
)
class TestLeadingEigenpairs:
    @pytest.fixture
    def scatter(self, spectrum, dtype):
        axes = np.linalg.qr(np.random.default_rng(1).normal(size=(400, 400)))[0][:, : len(spectrum)]
        return ((axes * spectrum) @ axes.T).astype(dtype)

    def test_eigenpairs_match_known_spectrum(self, scatter, spectrum):
        values, vectors = compute_leading_eigenpairs(scatter.copy(), 10)
        np.testing.assert_allclose(values, spectrum[:10], rtol=1e-4)
        np.testing.assert_allclose(scatter @ vectors, vectors * values, atol=1e-4)
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=1e-4)

    def test_eigenvectors_are_deterministic(self, scatter):
        _, expected = compute_leading_eigenpairs(scatter.copy(), 10)
        np.testing.assert_allclose(compute_leading_eigenpairs(scatter.copy(), 10)[1], expected, atol=1e-6)

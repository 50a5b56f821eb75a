import numpy as np
import pytest
from scipy import sparse
from scipy.stats import rankdata

from cellplasticity.numerics.set_scores import compute_module_weights, score_aucell, score_ucell

DESCENDING = sparse.csr_matrix(np.arange(100.0, 0, -1))


@pytest.fixture
def counts():
    generator = np.random.default_rng(0)
    return generator.poisson(generator.gamma(0.4, 2, 300), (600, 300)).astype(np.float32)


def test_aucell_known_answers():
    top_two, last = np.array([0, 1]), np.array([99])
    np.testing.assert_allclose(score_aucell(DESCENDING, [top_two, last]), [[0.7, 0]])
    np.testing.assert_allclose(score_aucell(DESCENDING, [top_two, np.array([1])], scaling="best"), [[1, 0.75]])


def test_ucell_ranges_from_zero_to_one():
    values = sparse.csr_matrix([[5.0, 4, 3, 0, 0]])
    np.testing.assert_array_equal(score_ucell(values, [np.array([0, 1]), np.array([3, 4])]), [[1, 0]])


def test_ucell_matches_published_formula(counts):
    genes, missing, max_rank = np.arange(0, 300, 11), 3, 60
    ranks = np.where(counts > 0, np.minimum(rankdata(-counts, axis=1), max_rank), max_rank)
    n = len(genes) + missing
    min_rank_sum = n * (n + 1) / 2
    expected = 1 - (ranks[:, genes].sum(axis=1) + missing * max_rank - min_rank_sum) / (n * max_rank - min_rank_sum)
    np.testing.assert_allclose(
        score_ucell(sparse.csr_matrix(counts), [genes], max_rank, [n])[:, 0], expected, atol=1e-6
    )


@pytest.mark.parametrize("max_rank", [15, 250])
def test_aucell_breaks_all_ties_by_one_seeded_permutation(counts, max_rank):
    genes, shuffle = np.arange(0, 300, 7), np.random.default_rng(4).permutation(300)
    ranks = rankdata(-counts[:, shuffle], "ordinal", axis=1)[:, np.argsort(shuffle)]
    expected = np.maximum(0, max_rank - ranks[:, genes]).sum(axis=1) / (len(genes) * max_rank)
    np.testing.assert_allclose(
        score_aucell(sparse.csr_matrix(counts), [genes], max_rank, seed=4)[:, 0], expected, atol=1e-6
    )


@pytest.fixture
def scores():
    """Return module scores. Cells 0 to 49 have the set raised by 1, cells 50 to 99 all genes, and the rest none."""
    generator = np.random.default_rng(0)
    values = generator.uniform(1, 3, 2400) + generator.normal(0, 0.1, (200, 2400))
    genes = np.arange(30)
    values[:50, genes] += 1
    values[50:100] += 1
    return values @ compute_module_weights(values.mean(axis=0), [genes]).toarray()[:, 0]


def test_module_score_recovers_shift_of_set(scores):
    assert scores[:50].mean() - scores[100:].mean() == pytest.approx(1, abs=0.05)


def test_module_score_ignores_shift_of_all_genes(scores):
    assert scores[50:100].mean() == pytest.approx(scores[100:].mean(), abs=0.02)

import numpy as np
import pytest
from scipy import sparse, stats

from cellplasticity.numerics.thinning import thin_counts


@pytest.mark.parametrize(("count", "fraction"), [(1, 0.3), (20, 0.5), (65, 0.02), (500, 0.9), (100_000, 0.25)])
def test_thinned_counts_are_binomial(count, fraction):
    thinned = thin_counts(sparse.csr_matrix(np.full((200, 100), count)), fraction, np.arange(200)).toarray().ravel()
    levels = np.unique(thinned)
    empirical_cdf = np.searchsorted(np.sort(thinned), levels, side="right") / len(thinned)
    assert np.abs(empirical_cdf - stats.binom.cdf(levels, count, fraction)).max() < 0.015


def test_fractional_counts_scale_in_expectation():
    thinned = thin_counts(sparse.csr_matrix(np.full((200, 100), 2.4)), 0.5, np.arange(200))
    assert thinned.mean() == pytest.approx(1.2, abs=0.02)


@pytest.fixture
def counts():
    return sparse.csr_matrix(np.random.default_rng(0).poisson(2, (50, 40)))


def test_draws_depend_on_keys_instead_of_positions(counts):
    random = np.random.default_rng(1)
    fraction, rows, genes = random.random(50), random.permutation(50)[:20], random.permutation(40)
    expected = thin_counts(counts, fraction, np.arange(50)).toarray()[rows][:, genes]
    thinned = thin_counts(counts[rows][:, genes], fraction[rows], rows, gene_keys=genes)
    np.testing.assert_array_equal(thinned.toarray(), expected)


def test_fractions_of_zero_or_one_are_exact(counts):
    fraction = np.arange(50) % 2.0
    thinned = thin_counts(counts, fraction, np.arange(50))
    np.testing.assert_array_equal(thinned.toarray(), counts.toarray() * fraction[:, None])


def test_seed_changes_draws(counts):
    first, second = (thin_counts(counts, 0.5, np.arange(50), seed=seed).toarray() for seed in (0, 1))
    assert (first != second).any()

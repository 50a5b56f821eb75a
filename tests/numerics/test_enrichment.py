import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact

from cellplasticity.numerics.enrichment import compute_over_representation, run_preranked_gsea


def test_over_representation_matches_fisher_test_within_universe():
    genes = np.arange(120)
    result = compute_over_representation(genes < 10, [np.array([0, 1, 2, 3, 50, 51, 110]), np.array([60])], genes < 100)
    assert (result.size.tolist(), result.overlap.tolist()) == ([6, 1], [4, 0])
    np.testing.assert_allclose(result.expected, [0.6, 0.1])
    np.testing.assert_allclose(result.p_value, [fisher_exact([[4, 2], [6, 88]], alternative="greater").pvalue, 1])


def test_set_at_either_end_of_ranking_has_unit_score():
    result = run_preranked_gsea(np.linspace(3, -3, 200), [np.arange(10), np.arange(190, 200)], 500)
    np.testing.assert_allclose(result.es, [1, -1])
    assert [edge.tolist() for edge in result.leading_edge] == [list(range(10)), list(range(199, 189, -1))]


def test_scores_agree_with_gseapy():
    import gseapy

    generator = np.random.default_rng(0)
    statistic = pd.Series(generator.normal(size=800), index=[f"G{index}" for index in range(800)])
    probabilities = np.exp(statistic) / np.exp(statistic).sum()
    sets = [generator.choice(800, size, replace=False, p=p) for size in (15, 40, 90) for p in (None, probabilities)]
    sets_by_name = {f"set{index}": list(statistic.index[genes]) for index, genes in enumerate(sets)}
    report = gseapy.prerank(statistic, sets_by_name, permutation_num=2000, threads=1).res2d
    expected = report.set_index("Term").sort_index()
    actual = run_preranked_gsea(statistic.to_numpy(), sets, 2000)
    np.testing.assert_allclose(actual.es, expected["ES"].astype(float), atol=1e-9)
    np.testing.assert_allclose(actual.nes, expected["NES"].astype(float), rtol=0.05)
    np.testing.assert_allclose(actual.p_value, expected["NOM p-val"].astype(float), atol=0.06)


@pytest.fixture(scope="module")
def p_values():
    """Return the p-values of the set of the 20 lowest-ranked genes, followed by those of 1,500 random sets."""
    generator = np.random.default_rng(1)
    statistic = np.sort(generator.standard_t(3, 3000))
    sets = [generator.choice(3000, generator.integers(10, 40), replace=False) for _ in range(1500)]
    return run_preranked_gsea(statistic, [np.arange(20), *sets], 1000).p_value


def test_random_sets_are_significant_at_nominal_rate(p_values):
    assert np.mean(p_values[1:] < 0.05) == pytest.approx(0.05, abs=0.015)


def test_single_enriched_set_is_resolved_below_permutation_limit(p_values):
    assert p_values[0] * len(p_values) < 0.5


def test_set_with_zero_statistics_has_no_enrichment():
    result = run_preranked_gsea(np.array([2.0, 1, 0, 0, 0, -1]), [np.array([2, 3])], 100)
    assert (result.es[0], result.p_value[0], len(result.leading_edge[0])) == (0, 1, 0)

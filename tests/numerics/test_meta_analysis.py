import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.meta_analysis import combine_effects

from cellplasticity.numerics.meta_analysis import pool_effects


def test_equally_precise_studies_give_one_sample_t_test():
    effects = np.array([0.02, 0.09, -0.01, 0.14])
    pooled, expected = pool_effects(effects, np.full(4, 1e-4)), stats.ttest_1samp(effects, 0)
    assert pooled[:4] == pytest.approx((0.06, *expected.confidence_interval(), expected.pvalue))
    assert pooled.tau**2 == pytest.approx(effects.var(ddof=1) - 1e-4)


def test_agreeing_studies_do_not_shrink_interval_to_zero():
    pooled = pool_effects(np.full(3, 0.05), np.full(3, 3e-4))
    assert (pooled.tau, pooled.i_squared, pooled.ci_high - 0.05) == pytest.approx((0, 0, 0.043027), rel=1e-4)


@pytest.mark.parametrize("n_studies", [2, 3, 8])
def test_heterogeneous_studies_match_statsmodels(n_studies):
    rng = np.random.default_rng(n_studies)
    effects, variances = rng.normal(1, 3, n_studies), rng.uniform(0.02, 0.5, n_studies)
    pooled, expected = pool_effects(effects, variances), combine_effects(effects, variances, "pm", atol=1e-10)
    interval = expected.conf_int(use_t=True)[3]
    assert pooled[:3] == pytest.approx((expected.mean_effect_re, *interval), rel=1e-5)
    assert (pooled.tau**2, pooled.i_squared) == pytest.approx((expected.tau2, expected.i2), rel=1e-5)
    assert pooled.weights == pytest.approx(expected.weights_rel_re, rel=1e-5)

"""Random-effects meta-analysis for few studies."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special


class PooledEffect(NamedTuple):
    estimate: float
    # The 95% interval.
    ci_low: float
    ci_high: float
    p_value: float
    # The standard deviation of the true effects between studies.
    tau: float
    # The fraction of the variance that lies between studies (Higgins and Thompson's I²).
    i_squared: float
    # Each study's fraction of the total weight.
    weights: np.ndarray


def pool_effects(effects: np.ndarray, variances: np.ndarray) -> PooledEffect:
    """Pool two or more independent `effects`, whose sampling `variances` are positive.

    The between-study variance is Paule and Mandel's. The interval is Hartung and Knapp's, with its scale factor
    bounded below by 1 (Röver et al. 2015). Under this estimator the factor never exceeds 1, so the interval is
    Student's t with the usual standard error.
    """
    df = len(effects) - 1

    def compute_excess_q(tau_squared: float) -> float:
        weights = 1 / (variances + tau_squared)
        return weights @ (effects - np.average(effects, weights=weights)) ** 2 - df

    excess_q, tau_squared = compute_excess_q(0), 0.0
    if excess_q > 0:
        # Q is below `df` once tau² exceeds the sample variance of the effects.
        tau_squared = optimize.brentq(compute_excess_q, 0, 2 * effects.var(ddof=1), xtol=1e-10 * variances.min())
    weights = 1 / (variances + tau_squared)
    estimate, standard_error = np.average(effects, weights=weights), weights.sum() ** -0.5
    half_width = special.stdtrit(df, 0.975) * standard_error
    return PooledEffect(
        estimate=estimate,
        ci_low=estimate - half_width,
        ci_high=estimate + half_width,
        p_value=2 * special.stdtr(df, -abs(estimate) / standard_error),
        tau=tau_squared**0.5,
        i_squared=excess_q / (excess_q + df) if excess_q > 0 else 0.0,
        weights=weights / weights.sum(),
    )

"""The prior of the quasi-dispersions: s² ~ s₀² F(d, d₀), with s₀² following abundance (Phipson et al. 2016).

Genes with outlying variances get a smaller d₀, so that they neither widen the prior nor are shrunk towards it.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.optimize import brentq

from cellplasticity.numerics.count_model.lowess import fit_lowess

WINSOR_LOW, WINSOR_HIGH = 0.05, 0.9
# A finite substitute for infinite degrees of freedom, so that the same formulas cover both cases.
INFINITE_DF = 1e7
_NODES, _NODE_WEIGHTS = special.roots_legendre(48)


class VariancePrior(NamedTuple):
    scale: np.ndarray
    df: np.ndarray


def estimate_robust_prior(variances: np.ndarray, df: np.ndarray, abundance: np.ndarray) -> VariancePrior:
    """Return each gene's prior scale and degrees of freedom. Those of genes with `df` 0 are interpolated."""
    has_df = df > 0
    if has_df.sum() < 3 or np.median(variances[has_df]) <= 1e-12:
        # Too little data for an estimate: assume the plain negative binomial (scale 1) with one degree of freedom.
        return VariancePrior(np.ones(len(df)), np.ones(len(df)))
    scale, prior_df = np.empty(len(df)), np.empty(len(df))
    scale[has_df], prior_df[has_df], global_df = _fit_robust_prior(variances[has_df], df[has_df], abundance[has_df])
    if not has_df.all():
        order = np.argsort(abundance[has_df])
        scale[~has_df] = np.exp(np.interp(abundance[~has_df], abundance[has_df][order], np.log(scale[has_df][order])))
        prior_df[~has_df] = global_df
    return VariancePrior(scale, prior_df)


def _fit_robust_prior(
    variances: np.ndarray, df: np.ndarray, abundance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each gene's scale and prior degrees of freedom, and the degrees of freedom of a non-outlier."""
    variances = np.maximum(variances, 1e-12 * np.median(variances))
    moment_scale, moment_df = _fit_prior_by_moments(variances, df, abundance)
    if len(df) < 10:
        return moment_scale, np.full(len(df), moment_df), moment_df
    full_df = df.max()
    has_reduced_df = df < full_df
    variances[has_reduced_df] = moment_scale[has_reduced_df] * _convert_f_quantiles(
        variances[has_reduced_df] / moment_scale[has_reduced_df], df[has_reduced_df], full_df, moment_df
    )
    log_variances = np.log(variances)
    trend = fit_lowess(abundance, log_variances, span=0.4)
    winsorised = np.clip(log_variances - trend, *np.quantile(log_variances - trend, [WINSOR_LOW, WINSOR_HIGH]))
    observed_variance = winsorised.var(ddof=1)

    def compute_excess_variance(inverse_df: float) -> float:
        return observed_variance - _compute_winsorised_moments(full_df, 1 / inverse_df)[1]

    if compute_excess_variance(1 / INFINITE_DF) <= 0:
        prior_df = INFINITE_DF
    elif moment_df == INFINITE_DF:
        return moment_scale, np.full(len(df), moment_df), moment_df
    elif compute_excess_variance(1 / moment_df) >= 0:
        prior_df = moment_df
    else:
        prior_df = 1 / brentq(compute_excess_variance, 1 / INFINITE_DF, 1 / moment_df, xtol=1e-8)
    scale = np.exp(trend + winsorised.mean() - _compute_winsorised_moments(full_df, prior_df)[0])
    return scale, _compute_gene_prior_df(variances / scale, full_df, prior_df), prior_df


def _fit_prior_by_moments(variances: np.ndarray, df: np.ndarray, abundance: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the non-robust (scale, prior_df), from the mean and variance of ln s² about a natural spline."""
    half_dfs, inverse = np.unique(df / 2, return_inverse=True)
    log_variances = np.log(np.maximum(variances, 1e-5 * np.median(variances)))
    log_variances += (np.log(half_dfs) - special.digamma(half_dfs))[inverse]
    basis = _build_natural_spline_basis(abundance, 1 + sum(len(df) >= min_genes for min_genes in (4, 6, 30)))
    coefficients, _, rank, _ = np.linalg.lstsq(basis, log_variances)
    trend = basis @ coefficients
    excess_variance = ((log_variances - trend) ** 2).sum() / (len(df) - rank) - special.zeta(2, half_dfs)[
        inverse
    ].mean()
    if excess_variance <= 4 / INFINITE_DF:
        return np.exp(trend), INFINITE_DF
    half_prior_df = brentq(lambda value: special.zeta(2, value) - excess_variance, 1e-4, INFINITE_DF)
    return np.exp(trend + special.digamma(half_prior_df) - np.log(half_prior_df)), 2 * half_prior_df


def _build_natural_spline_basis(x: np.ndarray, n_knots: int) -> np.ndarray:
    knots = np.unique(np.quantile(x, np.linspace(0, 1, n_knots)))
    if len(knots) == 1:
        return np.ones((len(x), 1))
    offsets = np.maximum(x - knots[:, None], 0)
    cubes = offsets * offsets * offsets
    slopes = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    return np.vstack([np.ones(len(x)), x, slopes[:-1] - slopes[-1]]).T


def _convert_f_quantiles(ratios: np.ndarray, df: np.ndarray, new_df: float, prior_df: float) -> np.ndarray:
    """Map F(df, prior_df) values to the same quantiles of F(new_df, prior_df), via the smaller tail for precision."""
    lower_tail = special.fdtr(df, prior_df, ratios)
    is_upper = lower_tail > 0.5
    result = np.empty(len(ratios))
    result[~is_upper] = special.fdtri(new_df, prior_df, np.maximum(lower_tail[~is_upper], 1e-100))
    upper_tail = special.fdtrc(df[is_upper], prior_df, ratios[is_upper])
    result[is_upper] = 1 / special.fdtri(prior_df, new_df, np.maximum(upper_tail, 1e-100))
    return result


def _compute_winsorised_moments(df: float, prior_df: float) -> tuple[float, float]:
    """Return the mean and variance of the winsorised ln F(df, prior_df)."""
    low, high = np.log(special.fdtri(df, prior_df, [WINSOR_LOW, WINSOR_HIGH]))
    z = (low + high) / 2 + (high - low) / 2 * _NODES
    log_density = df / 2 * z - (df + prior_df) / 2 * np.log1p(df / prior_df * np.exp(z))
    mass = _NODE_WEIGHTS * np.exp(log_density - log_density.max())
    mass = np.concatenate([mass * (WINSOR_HIGH - WINSOR_LOW) / mass.sum(), [WINSOR_LOW, 1 - WINSOR_HIGH]])
    z = np.concatenate([z, [low, high]])
    mean = mass @ z
    return mean, mass @ (z - mean) ** 2


def _compute_gene_prior_df(ratios: np.ndarray, df: float, prior_df: float) -> np.ndarray:
    """Return each gene's prior degrees of freedom, reduced where its F tail probability is below the empirical one."""
    order = np.argsort(-ratios)
    ranks = np.arange(1, len(ratios) + 1)
    tail = np.maximum(special.fdtrc(df, prior_df, ratios[order]), 1e-300)
    inlier_probability = np.minimum(tail * len(ratios) / (ranks - 0.5), 1)
    if prior_df == INFINITE_DF:
        sorted_df = np.where(inlier_probability < 1, inlier_probability * len(ratios) * df, INFINITE_DF)
    else:
        # Two iterations towards the degrees of freedom at which the most extreme ratio is the median.
        outlier_df = prior_df * np.log(0.5) / np.log(tail[0])
        outlier_df *= np.log(0.5) / np.log(max(special.fdtrc(df, outlier_df, ratios[order[0]]), 1e-300))
        sorted_df = inlier_probability * prior_df + (1 - inlier_probability) * outlier_df
        running_mean = np.cumsum(sorted_df) / ranks
        sorted_df[: running_mean.argmin() + 1] = running_mean.min()
    result = np.empty(len(ratios))
    result[order] = np.maximum.accumulate(sorted_df)
    return result

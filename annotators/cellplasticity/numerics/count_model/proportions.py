"""The quasi-binomial test of a proportion. The logit model is fitted as Poisson with one intercept per sample."""

import numpy as np
from scipy import special

from cellplasticity.numerics.count_model import glm
from cellplasticity.numerics.count_model.quasi_likelihood import MIN_P_VALUE, estimate_quasi_dispersions


def run_proportion_test(successes: np.ndarray, totals: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's (log₂ odds ratio, p-value) for the last coefficient of `design`.

    `successes` and `totals` are rows × samples; a total may be zero. The dispersion is the largest of 1, the row's
    estimate and the moderated estimate. Rows share their samples, so the prior adds no degrees of freedom.
    """
    n_samples = len(design)
    counts = np.hstack([successes, totals - successes]).astype(np.float64)
    logit_design = np.block([[np.eye(n_samples), design], [np.eye(n_samples), np.zeros(design.shape)]])
    sizes, dispersions = np.ones(2 * n_samples), np.zeros(len(counts))
    full_fit, null_fit = (
        glm.fit_glm(counts, model, sizes, dispersions) for model in (logit_design, logit_design[:, :-1])
    )
    deviance = glm.compute_deviance(counts, full_fit.means, dispersions)
    deviance_drop = glm.compute_deviance(counts, null_fit.means, dispersions, full_fit.means)
    minority_counts = np.minimum(successes.sum(axis=1), (totals - successes).sum(axis=1))
    residual_df = np.maximum(full_fit.residual_df, 1)
    posterior, _ = estimate_quasi_dispersions(deviance, full_fit.residual_df, np.log1p(minority_counts))
    p_values = special.fdtrc(
        1, residual_df, deviance_drop / np.maximum(np.maximum(posterior, deviance / residual_df), 1)
    )
    # A pseudo-count averaging 0.5 per sample keeps the odds ratio finite and shrinks it towards 1.
    pooled_proportion = (successes.sum(axis=1, keepdims=True) + 0.5) / (totals.sum(axis=1, keepdims=True) + 1)
    pseudo_counts = 0.5 * totals / np.maximum(totals.mean(axis=1, keepdims=True), 1)
    padded_counts = counts + np.hstack([pseudo_counts * pooled_proportion, pseudo_counts * (1 - pooled_proportion)])
    return glm.fit_glm(padded_counts, logit_design, sizes, dispersions).coefficients[:, -1] / np.log(2), np.maximum(
        p_values, MIN_P_VALUE
    )

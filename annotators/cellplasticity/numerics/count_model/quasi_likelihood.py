"""The quasi-likelihood F test of one coefficient, for every gene at once."""

from typing import NamedTuple

import numpy as np
from scipy import special

from cellplasticity.numerics.count_model import glm
from cellplasticity.numerics.count_model.dispersion import add_prior_count, estimate_dispersion
from cellplasticity.numerics.count_model.prior import VariancePrior, estimate_robust_prior
from cellplasticity.numerics.linear_model import select_last_block

MIN_P_VALUE = np.finfo(np.float64).tiny


class CountTestResult(NamedTuple):
    """Arrays with one value per gene. `log_fc` and `log_cpm` are in log₂ units; `statistic` is F."""

    log_fc: np.ndarray
    log_cpm: np.ndarray
    statistic: np.ndarray
    p_value: np.ndarray
    dispersion: np.ndarray
    prior_scale: np.ndarray
    prior_df: np.ndarray


class PoissonModel:
    """The Poisson fit of genes × samples `counts`, which all terms of one design share.

    The arguments `samples` and `design` of the statistics are a term's block, from `select_last_block`.
    """

    def __init__(self, counts: np.ndarray, design: np.ndarray, sizes: np.ndarray) -> None:
        self._counts, self._sizes, self._dispersions = np.asfortranarray(counts), sizes, np.zeros(len(counts))
        self._means = glm.fit_glm(self._counts, design, sizes, self._dispersions).means

    def compute_deviance_change(self, samples: np.ndarray, design: np.ndarray) -> np.ndarray:
        """Return each gene's likelihood-ratio statistic for the last coefficient."""
        null_means = self._fit_null_means(samples, design)
        return glm.compute_deviance(self._counts[:, samples], null_means, self._dispersions, self._means[:, samples])

    def compute_pearson_statistic(self, samples: np.ndarray, design: np.ndarray) -> np.ndarray:
        """Return each gene's Pearson statistic between the fits with and without the last coefficient."""
        null_means = self._fit_null_means(samples, design)
        return ((self._means[:, samples] - null_means) ** 2 / np.maximum(null_means, 1e-12)).sum(axis=1)

    def _fit_null_means(self, samples: np.ndarray, design: np.ndarray) -> np.ndarray:
        return glm.fit_glm(self._counts[:, samples], design[:, :-1], self._sizes[samples], self._dispersions).means


class QuasiLikelihoodModel:
    """The dispersions, fit and variance prior of genes × samples `counts`, which all terms of one design share.

    There is at least one gene, and `sizes` are library sizes times their scale factors.
    """

    def __init__(self, counts: np.ndarray, design: np.ndarray, sizes: np.ndarray) -> None:
        self._counts, self._sizes = counts, sizes = np.asfortranarray(counts, np.float64), np.asarray(sizes, np.float64)
        self._design = design = np.asarray(design, np.float64)
        _, self._dispersions, self._abundance = estimate_dispersion(counts, design, sizes)
        fit = glm.fit_glm(counts, design, sizes, self._dispersions)
        padded_counts, padded_sizes = add_prior_count(counts, sizes, 0.125)
        self._means = fit.means
        self._coefficients = glm.fit_glm(padded_counts, design, padded_sizes, self._dispersions).coefficients
        deviance = glm.compute_deviance(counts, fit.means, self._dispersions)
        self._posterior, self._prior = estimate_quasi_dispersions(deviance, fit.residual_df, self._abundance)
        self._total_df = np.minimum(self._prior.df + fit.residual_df, len(counts) * max(fit.residual_df.max(), 1))
        self._is_underdispersed = self._posterior * (1 + self._dispersions * fit.means.min(axis=1)) < 1
        self._poisson = PoissonModel(counts[self._is_underdispersed], design, sizes)

    def test_last_coefficient(self, design: np.ndarray) -> CountTestResult:
        """Test each gene. `design` is from `build_design_matrix`, and spans the same space as the model's."""
        samples, design = select_last_block(np.asarray(design, np.float64))
        counts, sizes, dispersions = self._counts[:, samples], self._sizes[samples], self._dispersions
        null_means = glm.fit_glm(counts, design[:, :-1], sizes, dispersions).means
        statistic = glm.compute_deviance(counts, null_means, dispersions, self._means[:, samples]) / self._posterior
        p_values = np.maximum(2 * special.stdtr(self._total_df, -np.sqrt(statistic)), MIN_P_VALUE)

        # Where the estimated variance is below the Poisson variance, bound the p-value by the Poisson test's.
        poisson_p_values = special.erfc(np.sqrt(self._poisson.compute_deviance_change(samples, design) / 2))
        p_values[self._is_underdispersed] = np.maximum(p_values[self._is_underdispersed], poisson_p_values)

        # The term is a linear combination of the model's coefficients. Rounding keeps its integer weights exact.
        weights = np.linalg.lstsq(design, self._design[samples])[0][-1].round(12)
        log_fc = self._coefficients @ weights / np.log(2)
        return CountTestResult(log_fc, self._abundance, statistic, p_values, dispersions, *self._prior)


def estimate_quasi_dispersions(
    deviance: np.ndarray, df: np.ndarray, abundance: np.ndarray
) -> tuple[np.ndarray, VariancePrior]:
    """Return each gene's posterior quasi-dispersion, and their prior."""
    variances = np.divide(deviance, df, out=np.zeros(len(df)), where=df > 0)
    prior = estimate_robust_prior(variances, df, abundance)
    return (prior.df * prior.scale + df * variances) / (prior.df + df), prior
